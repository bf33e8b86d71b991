"""Spreads a task over threads, each with scratch memory of its own."""

import ctypes
import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache

import numpy as np
from numpy.typing import NDArray

from stoker.loader.images.kernels.interpreter import for_each
from stoker.loader.images.kernels.picture import BUFFERS, PICTURE

MAX_THREADS = 256


def address_of(array: NDArray[np.generic]) -> int:
    """Three times as quick as `array.ctypes.data`. The array is writable and not empty."""
    return ctypes.addressof(ctypes.c_char.from_buffer(array))  # type: ignore[arg-type]


class _Workspace:
    """A thread's picture, and the scratch buffers that its kernels have grown."""

    def __init__(self) -> None:
        self._buffers = np.zeros((BUFFERS, 2), np.int64)
        self._picture = np.zeros(1, PICTURE)
        self._picture["buffers"] = address_of(self._buffers)
        self.picture = address_of(self._picture)
        self._free = ctypes.CDLL("ucrtbase" if os.name == "nt" else None).free
        self._free.argtypes = [ctypes.c_void_p]

    def __del__(self) -> None:
        for address in self._buffers[:, 0].tolist():
            self._free(address)


class _Local(threading.local):
    def __init__(self) -> None:
        self.workspace = _Workspace()


_local = _Local()


def run(task: int, jobs: int, count: int, threads: int) -> None:
    """Do the task at an address for each of the jobs at an address."""
    counter = ctypes.c_int64()

    def work() -> None:
        for_each(task, jobs, count, ctypes.addressof(counter), _local.workspace.picture)

    together(work, min(threads, count))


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
