"""Threads that overlap slow reads."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any

from stoker.loader import limits

#: Takes the number of the thread that runs it, counted from 1.
Task = Callable[[int], Any]


class Threads:
    """A pool that can size itself. Its threads are daemons: a stuck read never blocks an exit."""

    def __init__(self, most: int, measured: bool) -> None:
        self._most, self._measured = most, measured
        self._tasks: SimpleQueue[tuple[Future[Any], Task] | None] = SimpleQueue()
        self._lock = threading.Lock()
        self._closed = False
        self._started: list[threading.Thread] = []
        self.count = 0

    def submit(self, task: Task) -> Future[Any]:
        future: Future[Any] = Future()
        self._tasks.put((future, task))
        if not self.count or not self._measured:
            self._add()
        return future

    def close(self, wait: bool) -> None:
        """With `wait`, until the tasks that have begun are done."""
        self._closed = True
        self._tasks.put(None)
        for thread in self._started if wait else ():
            thread.join()

    def _add(self) -> None:
        with self._lock:
            if self.count < self._most:
                self.count += 1
                name = f"stoker-read-{self.count}"
                thread = threading.Thread(None, self._serve, name, (self.count,), daemon=True)
                thread.start()
                self._started.append(thread)

    def _serve(self, number: int) -> None:
        while (item := self._tasks.get()) and not self._closed:
            if self._measured and self.count < self._most:
                self._run_and_measure(*item, number)
            else:
                _run(*item, number)
            del item
        self._tasks.put(None)

    def _run_and_measure(self, future: Future[Any], task: Task, number: int) -> None:
        start, own, all_threads = time.perf_counter(), time.thread_time(), time.process_time()
        _run(future, task, number)
        busy = limits.BUSY_SHARE * (time.perf_counter() - start)
        blocked = time.thread_time() - own < busy
        # Waiting for the GIL looks like blocking too, but then the process as a whole is busy.
        room = self.count < limits.FEW_THREADS or time.process_time() - all_threads < busy
        if blocked and room:
            for _ in range(min(3, self._tasks.qsize())):
                self._add()


def _run(future: Future[Any], task: Task, number: int) -> None:
    try:
        if future.set_running_or_notify_cancel():
            future.set_result(task(number))
    except BaseException as error:
        future.set_exception(error)
