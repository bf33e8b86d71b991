"""How a worker reports to the main process: through files in its loader's folder.

`PID.work` is its `FetchStats` so far, replaced whole. `PID.slot` is shared memory that names the
sample that it is fetching, and outlives a crash. `PID.stack` receives its stack on request.
`PID.lost` describes a batch that it could not pickle.
"""

import faulthandler
import json
import mmap
import multiprocessing.queues
import multiprocessing.util
import os
import signal
import threading
import time
from array import array
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from multiprocessing.reduction import ForkingPickler
from pathlib import Path
from typing import Any

import psutil
from torch.utils.data import get_worker_info

from stoker.record import unpicklable
from stoker.record.fetch_stats import FetchStats
from stoker.record.files import write_whole
from stoker.record.health_schema import Unpicklable
from stoker.record.safety import never_raises
from stoker.record.worker_state import WorkerStateTracker
from stoker.redaction import redacted

#: A worker saves after these batches, and then so seldom that saving takes 0.1% of its time.
EARLY_SAVES, SAVE_PAUSE = (1, 4, 16), 1000
STACK_SIGNAL = getattr(signal, "SIGRTMIN", -7) + 7
ID, KEY, BUSY_SINCE_US, BATCHES, GIVES_STACK, EXITED = range(6)
NO_KEY = -1


class WorkerReporter:
    """Writes those files, in the worker."""

    def __init__(self, folder: Path, stats: FetchStats) -> None:
        info = get_worker_info()
        self.id = info.id if info else 0
        self._stats, self._stem, self._due = stats, folder / str(os.getpid()), 0.0
        with open(self._stem.with_suffix(".slot"), "w+b", buffering=0) as file:
            file.write(array("q", [self.id, NO_KEY, 0, 0, 0, 0]))
            self._slot = memoryview(mmap.mmap(file.fileno(), 0)).cast("q")
        if STACK_SIGNAL:
            # faulthandler answers even while the GIL is held for good.
            descriptor = os.open(self._stem.with_suffix(".stack"), os.O_CREAT | os.O_WRONLY, 0o600)
            faulthandler.register(STACK_SIGNAL, descriptor, all_threads=False)
            self._slot[GIVES_STACK] = 1
        multiprocessing.queues._ForkingPickler = _timed_pickler(stats, self._note_lost)  # type: ignore[attr-defined]
        self._process = psutil.Process()
        self._state = WorkerStateTracker(info.dataset if info else None)
        multiprocessing.util.Finalize(None, self._on_exit, exitpriority=100)

    def begin_batch(self) -> None:
        self._slot[BUSY_SINCE_US] = int(time.perf_counter() * 1e6)

    def set_sample(self, key: Any) -> None:
        self._slot[KEY] = key if type(key) is int and 0 <= key < 1 << 63 else NO_KEY

    def end_batch(self, now: float) -> bool:
        """Return whether the profile is still running."""
        slot, batches = self._slot, self._stats.totals.batches
        slot[BUSY_SINCE_US], slot[KEY], slot[BATCHES] = 0, NO_KEY, batches
        self._stats.by_worker[str(self.id)] = batches
        self._state.mark(batches)
        return self._save() if now >= self._due or batches in EARLY_SAVES else True

    def _save(self) -> bool:
        start, stats = time.thread_time(), self._stats
        native = self._process.num_threads() - threading.active_count()
        stats.native_threads = max(stats.native_threads, native)
        self._state.update(stats)
        stats.slowest = redacted(stats.slowest)
        if hasattr(os, "sched_getaffinity"):
            stats.affinity = sorted(os.sched_getaffinity(0))
        try:
            write_whole(self._stem.with_suffix(".work"), stats.to_json())
        except OSError:  # The profile has ended, and its folder is removed.
            return False
        self._due = time.perf_counter() + SAVE_PAUSE * (time.thread_time() - start)
        return True

    @never_raises
    def _note_lost(self, message: Any, error: Exception) -> None:
        """torch's queue prints the error and drops the batch, which the loop then waits for."""
        file = self._stem.with_suffix(".lost")
        if not file.exists() and type(message) is tuple and list(map(type, message[:-1])) == [int]:
            write_whole(file, {"worker": self.id, **unpicklable.describe(message[1], error)})

    @never_raises
    def _on_exit(self) -> None:
        self._save()
        self._slot[EXITED] = 1


def _timed_pickler(stats: FetchStats, on_failure: Callable[[Any, Exception], None]) -> type:
    """The queue's pickler, timed. Pickling a batch is what moves it into shared memory."""

    class TimedPickler(ForkingPickler):
        @classmethod
        def dumps(cls, obj: Any, protocol: int | None = None) -> Any:
            start = time.thread_time()
            try:
                data = ForkingPickler.dumps(obj, protocol)
            except Exception as error:
                on_failure(obj, error)
                raise
            stats.totals.sent += 1
            stats.totals.send_cpu += time.thread_time() - start
            return data

    return TimedPickler


@dataclass(frozen=True)
class WorkerSnapshot:
    """The main process's view of a worker, at one moment. It may have died since, or before."""

    pid: int
    id: int
    #: The index of the sample being fetched. None between samples, or if they are not timed.
    key: int | None
    #: When its batch was begun, by `time.perf_counter`. None while it is idle.
    busy_since: float | None
    batches: int
    #: Whether it ended in the ordinary way.
    exited: bool
    _stack_file: Path | None

    def stack(self, timeout: float = 0.5) -> str | None:
        """Its main thread's stack now, as faulthandler writes it. Only for a stuck worker."""
        if self._stack_file is None or self.exited:
            return None
        try:
            seen = size = self._stack_file.stat().st_size
            os.kill(self.pid, STACK_SIGNAL)
            deadline = time.perf_counter() + timeout
            while time.perf_counter() < deadline:
                time.sleep(0.02)
                before, size = size, self._stack_file.stat().st_size
                if size == before != seen:
                    break
            return self._stack_file.read_bytes()[seen:].decode(errors="replace") or None
        except OSError:
            return None


def workers_in(folder: Path) -> Iterator[WorkerSnapshot]:
    for file in folder.glob("*.slot"):
        try:
            slot = array("q", file.read_bytes())
        except FileNotFoundError:
            continue
        if slot:
            yield WorkerSnapshot(
                pid=int(file.stem),
                id=slot[ID],
                key=None if slot[KEY] == NO_KEY else slot[KEY],
                busy_since=slot[BUSY_SINCE_US] / 1e6 or None,
                batches=slot[BATCHES],
                exited=bool(slot[EXITED]),
                _stack_file=file.with_suffix(".stack") if slot[GIVES_STACK] else None,
            )


def lost_batch(folder: Path) -> tuple[int, Unpicklable] | None:
    """A worker that could not pickle a batch, and why not."""
    for file in sorted(folder.glob("*.lost")):
        found = json.loads(file.read_bytes())
        return found.pop("worker"), found
    return None


def merge_exited(folder: Path, into: FetchStats) -> None:
    """Add the stats of finished workers to `into` and delete their files, which would pile up."""
    for worker in workers_in(folder):
        if worker.exited:
            into.add(_read(folder / f"{worker.pid}.work"))
            for suffix in ("work", "stack", "slot"):
                (folder / f"{worker.pid}.{suffix}").unlink(missing_ok=True)


def saved_stats(folder: Path) -> Iterator[FetchStats]:
    """What the workers that were not merged yet have saved so far."""
    return map(_read, folder.glob("*.work"))


def _read(file: Path) -> FetchStats:
    return FetchStats.from_json(json.loads(file.read_bytes())) if file.exists() else FetchStats()
