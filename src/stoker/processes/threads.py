"""Threads that help the calling one with a pile of work."""

import os
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from functools import cache

MAX_THREADS = 256


def together(work: Callable[[], None], threads: int) -> None:
    """Call `work` here and on other threads. It takes items from a common pile."""
    if threads <= 1:
        return work()
    helpers: list[Future[None]] = []
    try:
        for _ in range(threads - 1):
            helpers.append(Future())
            with suppress(RuntimeError):  # The system allows no more threads, or Python is ending.
                _pool(os.getpid()).submit(_run, helpers[-1], work)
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


def _run(helper: Future[None], work: Callable[[], None]) -> None:
    if helper.set_running_or_notify_cancel():
        try:
            work()
            helper.set_result(None)
        except BaseException as error:
            helper.set_exception(error)


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One for each process, because threads don't survive a fork."""
    return ThreadPoolExecutor(MAX_THREADS, thread_name_prefix="stoker-images")
