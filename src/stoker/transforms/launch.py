"""Spreads a task over threads, each with scratch memory of its own."""

import ctypes
import os
import threading

import numpy as np
from numpy.typing import NDArray

from stoker.processes.threads import parallel_for
from stoker.transforms.kernels.interpreter import for_each
from stoker.transforms.kernels.picture import BUFFERS, PICTURE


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


def run(task: int, jobs: int, count: int, threads: int) -> int:
    """Do the task at an address for each of the jobs at an address. Returns how many failed."""
    counter = ctypes.c_int64()
    if threads <= 1:
        return for_each(task, jobs, count, ctypes.addressof(counter), _local.workspace.picture)
    failures: list[int] = []

    def work() -> None:
        picture = _local.workspace.picture
        failures.append(for_each(task, jobs, count, ctypes.addressof(counter), picture))

    parallel_for(work, min(threads, count))
    return sum(failures)
