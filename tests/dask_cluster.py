"""A real Dask scheduler with two worker processes, on loopback."""

import json
import subprocess
import sys
import time

import pytest


class Cluster:
    def __init__(self, folder):
        self.folder = folder
        self.workers = []
        self.scheduler = self._start(
            "dask_scheduler", "--port", "0", "--dashboard-address", "127.0.0.1:0"
        )

    def _start(self, command, *options):
        common = ["--host", "127.0.0.1", "--no-dashboard", "--scheduler-file", "scheduler.json"]
        with open(self.folder / "log", "ab") as log:
            return subprocess.Popen(
                [sys.executable, "-m", f"distributed.cli.{command}", *common, *options],
                cwd=self.folder,
                stdout=log,
                stderr=log,
            )

    @property
    def address(self):
        deadline = time.monotonic() + 120
        while time.monotonic() < deadline and self.scheduler.poll() is None:
            try:
                return json.loads((self.folder / "scheduler.json").read_text())["address"]
            except (OSError, ValueError):
                time.sleep(0.1)
        raise RuntimeError((self.folder / "log").read_text())

    def fill(self):
        """Bring the workers back to two."""
        from distributed import Client

        while len(self.workers) < 2:
            options = ["--no-nanny", "--nthreads", "1", "--dashboard-address", "127.0.0.1:0"]
            self.workers.append(self._start("dask_worker", *options))
        with Client(self.address, timeout=120, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=120)

    def kill_worker(self):
        worker = self.workers.pop()
        worker.kill()
        worker.wait()

    def close(self):
        while self.workers:
            self.kill_worker()
        self.scheduler.kill()
        self.scheduler.wait()


_shared = []


@pytest.fixture
def cluster(request, tmp_path_factory):
    """One cluster serves all tests of a process, and each test finds it with two workers."""
    pytest.importorskip("distributed")
    if not _shared:
        _shared.append(Cluster(tmp_path_factory.mktemp("dask")))
        request.config.add_cleanup(lambda: _shared.pop().close())
    _shared[0].fill()
    return _shared[0]
