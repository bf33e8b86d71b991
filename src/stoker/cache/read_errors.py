"""Failures of storage that native readers hide.

After a read has failed, FFmpeg ends the video there and libjpeg leaves the rest of the image grey.
The file is unchanged and may read well next time, so that result must not be kept. The only trace
is the C library's `errno`, which stays set until other code on the thread sets it.
"""

import ctypes
import errno
import sys
from collections.abc import Callable
from functools import cache
from typing import Any

#: A disk or a network file system failed, or there was no descriptor left.
_PASSING = {
    errno.EIO,
    errno.ESTALE,
    errno.ENOTCONN,
    errno.ECONNABORTED,
    errno.ETIMEDOUT,
    errno.EMFILE,
    errno.ENFILE,
}


def occurred() -> bool:
    """Whether this thread has had such a failure since it last asked."""
    if sys.platform != "linux":
        return False
    place = _locator()()
    number, place[0] = place[0], 0
    return number in _PASSING


@cache
def _locator() -> Callable[[], Any]:
    """`ctypes.get_errno` gives only ctypes' own copy."""
    kind = ctypes.PYFUNCTYPE(ctypes.POINTER(ctypes.c_int))
    return kind(("__errno_location", ctypes.CDLL(None)))
