"""Keeps child processes busy, and finds which task made a process crash or hang."""

import time
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from multiprocessing.connection import wait
from typing import Any, Literal

from stoker import units
from stoker.errors import StokerError
from stoker.processes.pool.child import PoolProcess

#: How often the limits are checked.
WATCH_S = 0.2
#: How long a process that has closed its connection gets to finish dying.
DYING_S = 2.0


@dataclass(frozen=True)
class LostTask:
    """The result of a task whose process crashed, hung or took too much memory."""

    cause: Literal["crash", "hang", "memory"]
    detail: str

    def __str__(self) -> str:
        return self.detail


@dataclass(frozen=True)
class TaskLimits:
    timeout: float | None
    memory: int | None


@dataclass
class _Assignment:
    #: Those that have no result yet, in the order in which they run.
    tasks: list[Any]
    retried: bool = False
    heard_at: float = field(default_factory=time.monotonic)


def batches(tasks: Iterable[Any], size: int) -> Iterator[list[Any]]:
    remaining = iter(tasks)
    while batch := list(islice(remaining, size)):
        yield batch


def schedule(
    children: list[PoolProcess], fresh: Iterator[list[Any]], limits: TaskLimits
) -> Iterator[tuple[Any, Any]]:
    """Yield each task with its result.

    Only an idle child is sent a batch, so the two ends never both block on sending.
    """
    jobs: dict[PoolProcess, _Assignment] = {}
    retries: deque[Any] = deque()
    finished: list[tuple[Any, Any]] = []
    while True:
        for child in children:
            if child in jobs:
                continue
            if retries:
                jobs[child] = _Assignment([retries.popleft()], retried=True)
            elif batch := next(fresh, None):
                jobs[child] = _Assignment(batch)
            else:
                break
            child.send(jobs[child].tasks)
        # After the tasks are sent, so that the children work while the caller does.
        yield from finished
        if not jobs:
            return
        finished = []
        ready = wait([child.connection for child in jobs], WATCH_S)
        for child, job in list(jobs.items()):
            if child.connection in ready:
                lost = _collect(child, job, finished)
            else:
                lost = _enforce(child, job, limits)
            if lost is not None:
                _retry_or_give_up(job, lost, finished, retries)
            if lost is not None or not job.tasks:
                del jobs[child]


def _collect(
    child: PoolProcess, job: _Assignment, finished: list[tuple[Any, Any]]
) -> LostTask | None:
    results = child.receive()
    if results is None:
        started, ending = child.base_memory is not None, child.stop(DYING_S)
        if not started and job.retried:
            raise StokerError(
                f"a child process ended before its first task ({ending}), so nothing can run. "
                "See what it printed, and check that there is memory to spare."
            )
        return LostTask("crash", f"the process crashed ({ending})")
    finished += zip(job.tasks, results, strict=False)
    job.tasks, job.heard_at = job.tasks[len(results) :], time.monotonic()
    return None


def _enforce(child: PoolProcess, job: _Assignment, limits: TaskLimits) -> LostTask | None:
    if child.base_memory is None:
        return None
    if limits.timeout is not None and time.monotonic() > job.heard_at + limits.timeout:
        lost = LostTask("hang", f"it had not finished after {units.duration(limits.timeout)}")
    elif limits.memory is not None and child.memory_growth() > limits.memory:
        lost = LostTask("memory", f"it took more than {units.size(limits.memory)} of memory")
    else:
        return None
    child.stop()
    return lost


def _retry_or_give_up(
    job: _Assignment, lost: LostTask, finished: list[tuple[Any, Any]], retries: deque[Any]
) -> None:
    """A task is lost only if it ran alone. A first crash may have had another cause."""
    if job.retried or (len(job.tasks) == 1 and lost.cause == "hang"):
        finished.append((job.tasks[0], lost))
    else:
        retries.extend(job.tasks)
