"""Runs the pool's processes and its scheduling on the workers of a Dask cluster.

A Dask worker only passes bytes on, so a crash or a hang in a task never reaches it.
"""

import pickle
import threading
import time
import uuid
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any

import cloudpickle
from distributed import Client, Future, KilledWorker, WorkerPlugin, get_worker, wait
from distributed.comm import CommClosedError

from stoker.errors import StokerError
from stoker.processes.pool.child import PoolProcess, Work, pickled_work
from stoker.processes.pool.local import LostTask, TaskLimits, schedule

CONNECT_S = 10
#: How long a cluster may be without workers: at the start, or while they are restarted.
NO_WORKERS_S = 60
#: How often the cluster's size is read again while nothing finishes.
WATCH_S = 2
BATCHES_PER_THREAD = 3


class ProcessPlugin(WorkerPlugin):
    """Dask gives one to each worker, late ones too, so the work travels once for each."""

    def __init__(self, work: bytes, limits: TaskLimits) -> None:
        self.work, self.limits = work, limits
        self.by_thread: dict[int, PoolProcess] = {}

    def teardown(self, worker: Any) -> None:
        for child in list(self.by_thread.values()):
            child.stop()


def _call_pickled(work: Work, task: bytes) -> bytes:
    """Runs in the child, which alone has the caller's modules."""
    return cloudpickle.dumps(work(pickle.loads(task)))


def _run_batch(name: str, batch: bytes) -> bytes:
    """Runs on a Dask worker. The results come in the order of the tasks."""
    children: Any = get_worker().plugins[name]
    child = children.by_thread.setdefault(threading.get_ident(), PoolProcess(children.work))
    tasks = pickle.loads(batch)
    try:
        results = dict(schedule([child], iter([tasks]), children.limits))
    except BaseException:
        child.stop()
        raise
    return pickle.dumps([results[task] for task in tasks])


def schedule_on_cluster(
    address: str, work: Work, fresh: Iterator[list[Any]], limits: TaskLimits
) -> Iterator[tuple[Any, Any]]:
    name = f"stoker-{uuid.uuid4().hex}"
    children = ProcessPlugin(pickled_work(partial(_call_pickled, work)), limits)
    with _connect(address) as client:
        try:
            _threads(client, address)
            _register(client, children, name)
            yield from _stream(client, address, name, fresh)
        except (KilledWorker, CancelledError, CommClosedError) as error:
            raise StokerError(
                f"the cluster at {address} lost its scheduler or too many workers, so the job is "
                "not finished. See the cluster's logs, and run the command again."
            ) from error
        finally:
            if client.status == "running":
                with suppress(OSError, ValueError):
                    client.unregister_worker_plugin(name)


def _stream(
    client: Client, address: str, name: str, fresh: Iterator[list[Any]]
) -> Iterator[tuple[Any, Any]]:
    pending: dict[Future, list[Any]] = {}
    counted_at = float("-inf")
    while True:
        if time.monotonic() > counted_at + WATCH_S:
            window, counted_at = BATCHES_PER_THREAD * _threads(client, address), time.monotonic()
        for batch in islice(fresh, max(0, window - len(pending))):
            tasks = pickle.dumps([cloudpickle.dumps(task) for task in batch])
            pending[client.submit(_run_batch, name, tasks, pure=False)] = batch
        if not pending:
            return
        with suppress(TimeoutError), client.as_current():
            wait(list(pending), WATCH_S, return_when="FIRST_COMPLETED")
        for future in [future for future in pending if future.done()]:
            for task, result in zip(
                pending.pop(future), pickle.loads(future.result()), strict=True
            ):
                yield task, result if isinstance(result, LostTask) else pickle.loads(result)


def _connect(address: str) -> Client:
    try:
        return Client(address, timeout=CONNECT_S, set_as_default=False)
    except (OSError, ValueError) as error:
        raise StokerError(
            f"no Dask scheduler answers at {address!r} ({error}). "
            "Give the address that `dask scheduler` prints, such as tcp://HOST:8786."
        ) from error


def _threads(client: Client, address: str) -> int:
    deadline = time.monotonic() + NO_WORKERS_S
    while not (count := sum(client.nthreads().values())):
        if time.monotonic() > deadline:
            raise StokerError(
                f"the cluster at {address} has had no workers for {NO_WORKERS_S} s. "
                f"Start some with: dask worker {address}"
            )
        time.sleep(0.2)
    return count


def _register(client: Client, children: ProcessPlugin, name: str) -> None:
    try:
        client.register_plugin(children, name=name)
    except ImportError as error:
        raise StokerError(
            f"the cluster's workers can't import {error.name or 'stoker'}. "
            "Install the same stoker and Python on every machine."
        ) from error
