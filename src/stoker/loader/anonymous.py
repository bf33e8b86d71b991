"""A file in memory that has no name, and goes with the last process that holds it. Linux only."""

import ctypes
import os

_MFD_CLOEXEC = 1


def anonymous_file(label: str) -> int:
    """Through libc, because conda's builds of Python lack `os.memfd_create`."""
    file = ctypes.CDLL(None, use_errno=True).memfd_create(label.encode(), _MFD_CLOEXEC)
    if file < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return file
