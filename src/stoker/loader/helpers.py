"""Threads that help the calling one with a pile of work."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache

MAX_THREADS = 256


def together(work: Callable[[], None], threads: int) -> None:
    """Call `work` here and on other threads. It takes items from a common pile."""
    if threads <= 1:
        return work()
    helpers = [_pool(os.getpid()).submit(work) for _ in range(threads - 1)]
    try:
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
def _pool(process: int) -> ThreadPoolExecutor:
    """One for each process, because threads don't survive a fork."""
    return ThreadPoolExecutor(MAX_THREADS, thread_name_prefix="stoker-images")
