"""Runs tasks in child processes, on this machine or on a Dask cluster."""

from collections.abc import Callable, Generator, Iterable
from contextlib import ExitStack
from functools import partial
from typing import Any, TypeVar

from stoker import machine
from stoker.errors import require
from stoker.processes.pool.child import CAN_FORK, PoolProcess, pickled_work
from stoker.processes.pool.local import LostTask, TaskLimits, batches, schedule

__all__ = ["CAN_FORK", "LostTask", "run"]

Task = TypeVar("Task")
Value = TypeVar("Value")


def run(
    function: Callable[[Any, Task], Value],
    tasks: Iterable[Task],
    *,
    shared: Any = None,
    cluster: str | None = None,
    workers: int | None = None,
    batch: int = 1,
    timeout: float | None = None,
    memory: int | None = None,
) -> Generator[tuple[Task, Value | LostTask], None, None]:
    """Yield each task with `function(shared, task)`, in the order in which they finish.

    `shared` reaches each process once, and `tasks` is read `batch` at a time, as processes fall
    idle. What `function` raises is raised here. A task that crashes its process twice, or takes
    more than `timeout` seconds or `memory` bytes, is `LostTask`. Any task may run more than once.
    `workers` counts local processes: a cluster has one for each thread of its workers.
    """
    work, limits = partial(function, shared), TaskLimits(timeout, memory)
    if cluster is not None:
        require("distributed", "dask")
        from stoker.processes.pool.cluster import schedule_on_cluster

        yield from schedule_on_cluster(cluster, work, batches(tasks, batch), limits)
        return
    start = work if CAN_FORK else pickled_work(work)
    with ExitStack() as stack:
        children = [PoolProcess(start) for _ in range(workers or machine.own_cores())]
        for child in children:
            stack.callback(child.stop)
        yield from schedule(children, batches(tasks, batch), limits)
