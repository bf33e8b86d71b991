"""Ends workers. One that is busy may finish its sample, as datasets write files and hold locks."""

import os
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from multiprocessing import connection

from stoker.loader import limits
from stoker.loader.workers.process import Worker

#: The threads that wait for busy workers.
_waiters: list[threading.Thread] = []


def stop(workers: Sequence[Worker]) -> None:
    """Returns at once if any is busy, and otherwise when all have ended."""
    deadline = time.monotonic() + limits.EXIT_SECONDS
    for worker in workers:
        worker.ask_to_stop()
    if any(worker.jobs for worker in workers):
        waiter = threading.Thread(None, _join, "stoker-exit", (workers, deadline), daemon=True)
        with suppress(RuntimeError):  # The system allows no more threads, or Python is ending.
            waiter.start()
            return _waiters.append(waiter)
    _join(workers, deadline)


def wait_for_stopped() -> None:
    """Until every worker that was told to stop has ended."""
    for waiter in list(_waiters):
        waiter.join()
        with suppress(ValueError):
            _waiters.remove(waiter)


def _join(workers: Sequence[Worker], deadline: float) -> None:
    for worker in workers:
        # Its answers are read and dropped, lest it block on a full pipe.
        awaited = [worker.process.sentinel, worker.pipe]
        while (left := deadline - time.monotonic()) > 0 and worker.process.is_alive():
            if connection.wait(awaited, min(left, limits.POLL_SECONDS)) == [worker.pipe]:
                try:
                    worker.pipe.recv_bytes()
                except (EOFError, OSError):
                    awaited.pop()
    for worker in workers:
        worker.join()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_waiters.clear)
