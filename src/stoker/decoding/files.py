"""Looks at and reads a batch's files in one go. Linux only.

From Python, each system call gives up the GIL, and has to win it back from the training loop.
"""

import os
from typing import Any

from stoker.transforms.kernels.native import INT, POINTER, c_function
from stoker.transforms.kernels.picture import task

#: sizeof(struct statx), and where its fields are, counted in int64s.
STATX_WORDS = 32
MODE, INODE, SIZE, CHANGED, MODIFIED, DEVICE = 3, 4, 5, 12, 14, 17
_AT_FDCWD, _BASIC_STATS = -100, 0x7FF
#: A network file system then asks its server, as it does when a file is opened.
_FORCE_SYNC = 0x2000
_READ_ONLY = os.O_RDONLY | getattr(os, "O_CLOEXEC", 0)

_statx = c_function("statx", INT, INT, POINTER, INT, INT, POINTER)
_open = c_function("open", INT, POINTER, INT)
_read = c_function("read", POINTER, INT, POINTER, POINTER)
_close = c_function("close", INT, INT)


@task
def identify(picture: Any, job: Any) -> None:
    job.failed = _statx(_AT_FDCWD, job.path, _FORCE_SYNC, _BASIC_STATS, job.identity)


@task
def read(picture: Any, job: Any) -> None:
    """Read `size` bytes to `address`. The file must end there."""
    file = _open(job.path, _READ_ONLY)
    job.failed = file < 0 or _read(file, job.address, job.size + 1) != job.size
    if file >= 0:
        _close(file)
