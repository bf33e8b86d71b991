"""The one pool of threads, and a loop that is spread over it."""

import atexit
import os
import threading
import weakref
from collections.abc import Callable
from concurrent.futures import Future, wait
from functools import cache
from queue import SimpleQueue
from typing import Any

MAX_THREADS = 256
_Task = tuple[Future[Any], Callable[..., Any], tuple[Any, ...]]


class ThreadPool:
    """Starts threads as it needs them. Where the system allows none, the caller does the work."""

    #: Whether Python waits for running tasks before it ends, and frees what they write to.
    joins_at_exit = True

    def __init__(self, most: int, name: str, set_up: Callable[[], None] | None = None) -> None:
        """`set_up` is called on each new thread."""
        self.most, self._name, self._set_up = most, name, set_up
        self.tasks: SimpleQueue[_Task | None] = SimpleQueue()
        self.threads: list[threading.Thread] = []
        self._lock = threading.Lock()
        self._idle = 0
        self._closed = False
        if self.joins_at_exit:
            _joined_at_exit.add(self)

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Future[Any]:
        task: _Task = Future(), function, arguments
        if not self.threads or self._wants_thread():
            self.add_thread()
        if self.threads and not self._closed:
            self.tasks.put(task)
        else:
            self._run(task)
        return task[0]

    def close(self, wait: bool = False) -> None:
        """Tasks that have not begun are cancelled. With `wait`, the others are finished first."""
        self._closed = True
        self.tasks.put(None)
        for thread in self.threads if wait else ():
            thread.join()

    def add_thread(self) -> None:
        with self._lock:
            if len(self.threads) < self.most and not self._closed:
                name = f"{self._name}-{len(self.threads) + 1}"
                thread = threading.Thread(None, self._serve, name, daemon=True)
                self.threads.append(thread)
                try:
                    thread.start()
                except RuntimeError:  # No more are allowed, or Python is ending.
                    self.threads.pop()
                    self.most = len(self.threads)

    def _wants_thread(self) -> bool:
        return len(self.threads) < self.most and self.tasks.qsize() >= self._idle

    def _serve(self) -> None:
        if self._set_up:
            self._set_up()
        while True:
            self._idle += 1
            task = self.tasks.get()
            self._idle -= 1
            if task is None:
                return self.tasks.put(None)
            if self._closed:
                task[0].cancel()
            self._run(task)
            del task

    def _run(self, task: _Task) -> None:
        future, function, arguments = task
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(function(*arguments))
            except BaseException as error:
                future.set_exception(error)


_joined_at_exit: "weakref.WeakSet[ThreadPool]" = weakref.WeakSet()


@atexit.register
def _join_all() -> None:
    for pool in list(_joined_at_exit):
        pool.close(wait=True)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_joined_at_exit.clear)


def parallel_for(work: Callable[[], None], threads: int) -> None:
    """Call `work` here and on other threads. It takes its items from a shared iterator."""
    if threads <= 1:
        return work()
    helpers: list[Future[None]] = []
    try:
        for _ in range(threads - 1):
            helpers.append(_pool(os.getpid()).submit(work))
        work()
    finally:
        # Helpers write through bare addresses, so not even Ctrl-C may let the caller go first.
        started = [helper for helper in helpers if not helper.cancel()]
        interrupt = None
        while not all(helper.done() for helper in started):
            try:
                wait(started)
            except BaseException as error:
                interrupt = error
        if interrupt:
            raise interrupt
    for helper in started:
        helper.result()


@cache
def _pool(process: int) -> ThreadPool:
    """One for each process, because threads don't survive a fork."""
    return ThreadPool(MAX_THREADS, "stoker-kernel")
