"""Shared memory that has no name, and goes with the last process that holds it. Linux only."""

import ctypes
import mmap
import os
import sys
import weakref
from contextlib import suppress
from multiprocessing import reduction
from typing import Any

from stoker import machine

_MFD_CLOEXEC = 1
MADV_POPULATE_READ = 22


class SharedMemory:
    """A sparse file and its mapping. Only the pages that are written take memory."""

    def __init__(self, file: int) -> None:
        """Takes the descriptor over."""
        self.file = file
        self._close = weakref.finalize(self, os.close, file)
        self._close.atexit = False
        try:
            self._mapping = mmap.mmap(file, 0)
        except BaseException:
            self._close()
            raise
        self.bytes = memoryview(self._mapping)
        self._advise(mmap.MADV_DONTDUMP, 0, len(self._mapping))

    @classmethod
    def create(cls, label: str, size: int, least: int, share: float) -> "SharedMemory | None":
        """None if the system refuses. Under `ulimit -v` it takes only a share of what is left."""
        if (left := machine.address_space()) is not None:
            size = min(size, int(left * share) // mmap.PAGESIZE * mmap.PAGESIZE)
        if sys.platform != "linux" or size < least:
            return None
        # Through libc, because conda's builds of Python lack `os.memfd_create`.
        if (file := ctypes.CDLL(None).memfd_create(label.encode(), _MFD_CLOEXEC)) < 0:
            return None
        with suppress(OSError):
            os.fchmod(file, 0o600)
        try:
            os.ftruncate(file, size)
        except OSError:
            os.close(file)
            return None
        with suppress(OSError):
            return cls(file)
        return None

    def __reduce__(self) -> tuple[Any, ...]:
        """For a worker that is being started."""
        return _inherited, (reduction.DupFd(self.file),)

    def free(self, start: int, length: int) -> None:
        """Give whole pages back. Some sandboxes, such as gVisor, know only the second way."""
        if not self._advise(mmap.MADV_REMOVE, start, length):
            punch_hole, offset = 3, ctypes.c_int64
            ctypes.CDLL(None).fallocate(self.file, punch_hole, offset(start), offset(length))

    def populate(self, start: int, length: int) -> None:
        """One call in place of a fault for each page. Linux 5.14."""
        self._advise(MADV_POPULATE_READ, start, length)

    def _advise(self, advice: int, start: int, length: int) -> bool:
        try:
            self._mapping.madvise(advice, start, length)
        except OSError:
            return False
        return True


def _inherited(file: Any) -> SharedMemory:
    return SharedMemory(file.detach())
