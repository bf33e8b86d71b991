"""Threads that overlap slow reads."""

import threading
import time
from typing import Any

from stoker.loader import limits
from stoker.processes.threads import ThreadPool


class FetchThreads(ThreadPool):
    """If it is `measured`, it grows only while its threads are blocked."""

    joins_at_exit = False  # A read that is stuck must not block the exit.

    def __init__(self, most: int, measured: bool) -> None:
        super().__init__(most, "stoker-read")
        self._measured = measured

    def number(self) -> int:
        """The calling thread's, counted from 1. 0 for any other thread."""
        current = threading.current_thread()
        return self.threads.index(current) + 1 if current in self.threads else 0

    def _wants_thread(self) -> bool:
        return not self._measured and super()._wants_thread()

    def _run(self, task: Any) -> None:
        if not self._measured or len(self.threads) >= self.most:
            return super()._run(task)
        start, own, all_threads = time.perf_counter(), time.thread_time(), time.process_time()
        super()._run(task)
        busy = limits.BUSY_SHARE * (time.perf_counter() - start)
        blocked = time.thread_time() - own < busy
        # Waiting for the GIL looks like blocking too, but then the process as a whole is busy.
        room = len(self.threads) < limits.FEW_THREADS or time.process_time() - all_threads < busy
        if blocked and room:
            for _ in range(min(3, self.tasks.qsize())):
                self.add_thread()
