"""Shared memory that has no name, and goes with the last process that holds it. Linux only."""

import ctypes
import mmap
import os
import sys
import weakref
from contextlib import suppress
from functools import cache
from multiprocessing import reduction
from typing import Any

from stoker import machine

_MFD_CLOEXEC = 1
MADV_POPULATE_READ, MADV_POPULATE_WRITE = 22, 23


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
        self.address = ctypes.addressof(ctypes.c_char.from_buffer(self._mapping))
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

    def allocate(self, start: int, length: int) -> bool:
        """The same for pages that are to be written. False if they were not all made."""
        gap = start % mmap.PAGESIZE
        return self._advise(MADV_POPULATE_WRITE, start - gap, length + gap)

    def _advise(self, advice: int, start: int, length: int) -> bool:
        return _madvise()(self.address + start, min(length, len(self.bytes) - start), advice) == 0


@cache
def _madvise() -> Any:
    """Python's own holds the GIL."""
    kind = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)
    return kind(("madvise", ctypes.CDLL(None)))


def _inherited(file: Any) -> SharedMemory:
    return SharedMemory(file.detach())
