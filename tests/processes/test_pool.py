import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import closing
from itertools import count

import psutil
import pytest
from dask_cluster import cluster  # noqa: F401

import stoker.processes.pool
from stoker.errors import StokerError
from stoker.processes.pool import LostTask, run


@pytest.fixture(params=["fork", "fresh", "cluster"])
def where(request, monkeypatch):
    if request.param == "cluster":
        return {"cluster": request.getfixturevalue("cluster").address}
    if request.param == "fresh":
        monkeypatch.setattr(stoker.processes.pool, "CAN_FORK", False)
    return {"workers": 2}


def test_a_crash_costs_one_task(where):
    def work(scale, task):
        if task == 13:
            os.kill(os.getpid(), signal.SIGKILL)
        return scale(task)

    results = dict(run(work, range(40), shared=lambda x: 2 * x, batch=8, **where))
    assert results.pop(13) == LostTask("crash", f"the process crashed ({signal.strsignal(9)})")
    assert results == {task: 2 * task for task in range(40) if task != 13}


def test_an_error_is_raised_in_the_caller(where):
    with pytest.raises(ZeroDivisionError):
        list(run(lambda _, task: 1 / task, range(3), **where))


def test_an_error_that_pickle_cannot_rebuild_keeps_its_type():
    class Awkward(Exception):
        def __init__(self, first, second):
            super().__init__(first + second)

    def work(_, task):
        raise Awkward("no ", "luck")

    with pytest.raises(Exception, match="no luck") as caught:
        list(run(work, [1]))
    assert caught.type.__name__ == "Awkward"  # A local class arrives as a copy.


def test_a_hang_costs_one_task():
    results = dict(run(lambda _, task: time.sleep(task), [0, 600, 0.001], timeout=3))
    assert results.pop(600).cause == "hang"
    assert results == {0: None, 0.001: None}


def test_a_greedy_task_is_stopped():
    def work(_, size):
        held = b"x" * size
        time.sleep(60 if size > 1 else 0)
        return len(held)

    results = dict(run(work, [1, 100_000_000], memory=50_000_000, batch=2))
    assert results[1] == 1
    assert results[100_000_000].cause == "memory"


def test_tasks_are_read_lazily_and_leaving_early_ends_the_children():
    tasks = count()
    with closing(run(lambda _, task: os.getpid(), tasks, workers=2)) as results:
        pids = {next(results)[1] for _ in range(10)}
    assert next(tasks) <= 14
    assert not any(map(psutil.pid_exists, pids))


def test_a_script_needs_no_main_guard(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import stoker.processes.pool\n"
        "print('once')\n"
        "for stoker.processes.pool.CAN_FORK in True, False:\n"
        "    print(sorted(stoker.processes.pool.run(lambda n, task: n + task, [1, 2], shared=1)))\n"
    )
    output = subprocess.check_output([sys.executable, script], text=True)
    assert output.splitlines() == ["once", *["[(1, 2), (2, 3)]"] * 2]


def test_what_cannot_be_sent_is_refused(monkeypatch):
    monkeypatch.setattr(stoker.processes.pool, "CAN_FORK", False)
    with pytest.raises(StokerError, match="can't be sent"):
        list(run(lambda lock, task: task, [1], shared=threading.Lock()))


def test_a_killed_dask_worker_loses_nothing(cluster):  # noqa: F811
    results = []
    for pair in run(lambda _, task: time.sleep(0.02) or -task, range(60), cluster=cluster.address):
        results.append(pair)
        if len(results) == 10:
            cluster.kill_worker()
    assert sorted(results) == [(task, -task) for task in range(60)]
