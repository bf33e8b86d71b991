"""The same results on a Dask cluster as here, though a worker is killed midway."""

import shutil
import threading
import time

from dask_cluster import cluster  # noqa: F401
from toy_data import Calls

import stoker


def test_pack(cluster, tmp_path):  # noqa: F811
    def fetch(index):
        (tmp_path / "begun").touch() if index == 70 else time.sleep(0.005)
        return {"n": index, "text": "x" * index}

    def kill_midway():
        while not (tmp_path / "begun").exists():
            time.sleep(0.01)
        cluster.kill_worker()

    (killer := threading.Thread(target=kill_midway, daemon=True)).start()
    stoker.pack(Calls(fetch, 200), tmp_path / "there", cluster=cluster.address)
    killer.join()
    stoker.pack(Calls(fetch, 200), tmp_path / "here")
    files = [
        {p.name: p.read_bytes() for p in (tmp_path / name).glob("*.*")}
        for name in ("here", "there")
    ]
    assert files[0] == files[1] and len(cluster.workers) == 1


def test_check(cluster, tmp_path, image_folder):  # noqa: F811
    shutil.copytree(image_folder, tmp_path / "data")
    (tmp_path / "data" / "class0" / "empty.jpg").touch()
    (killer := threading.Timer(0.5, cluster.kill_worker)).start()
    there = stoker.check(tmp_path / "data", cluster=cluster.address)
    killer.join()
    assert there.findings == stoker.check(tmp_path / "data").findings != []
