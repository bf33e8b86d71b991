"""Backs the store with huge pages, for as long as the system hands them out quickly.

Most of the cost of storing an entry is that of its fresh pages. A huge page makes it a quarter, and
later reads are quicker too. `MADV_COLLAPSE` (Linux 6.1) gives one to shared memory without any
setting. It is slow where memory must be compacted first, or where a virtual machine's host has
taken the free huge pages back, and small pages are then used for a while.
"""

import ctypes
import mmap
import os
import time
from contextlib import suppress
from functools import cache
from typing import Any

SIZE = 2**21
#: Small pages cost about this much for the same bytes.
SLOW_SECONDS = 0.001
#: After a slow one, or a failure, this many are not asked for; twice as many after the next.
LEAST_SKIPPED, MOST_SKIPPED = 64, 1024
_MADV_COLLAPSE, _MAP_FIXED = 25, 0x10


class HugePages:
    def __init__(self) -> None:
        self._to_skip, self._next_skip = 0, LEAST_SKIPPED

    def back(self, file: int, start: int, end: int) -> None:
        """Those that begin in this range of a file. Bytes that are there already are kept."""
        for offset in range(-(-start // SIZE) * SIZE, end, SIZE):
            if self._to_skip:
                self._to_skip -= 1
                continue
            began = time.perf_counter()
            if _collapse(file, offset) and time.perf_counter() - began < SLOW_SECONDS:
                self._next_skip = LEAST_SKIPPED
            else:
                self._to_skip = self._next_skip
                self._next_skip = min(2 * self._next_skip, MOST_SKIPPED)


def _collapse(file: int, offset: int) -> bool:
    """It takes a range with a page in it, mapped at an address that is a multiple of its size."""
    with suppress(OSError), mmap.mmap(-1, 2 * SIZE) as window:
        os.posix_fallocate(file, offset, 1)
        address = ctypes.addressof(ctypes.c_char.from_buffer(window))
        gap, flags = -address % SIZE, mmap.MAP_SHARED | _MAP_FIXED
        if _mmap()(address + gap, SIZE, mmap.PROT_READ, flags, file, offset) == address + gap:
            window.madvise(_MADV_COLLAPSE, gap, SIZE)
            return True
    return False


@cache
def _mmap() -> Any:
    """Python's own can't be given an address."""
    pointer, number = ctypes.c_void_p, ctypes.c_int
    kind = ctypes.CFUNCTYPE(pointer, pointer, ctypes.c_size_t, *[number] * 3, ctypes.c_int64)
    return kind(("mmap", ctypes.CDLL(None)))
