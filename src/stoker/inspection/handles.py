"""Open files that forked processes would share.

A forked child shares each open file's offset with its parent and siblings, so one process's
`seek` moves another's `read`.
"""

import io
import os
import stat
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from stoker.inspection.datasets import walk

DESCRIPTORS = "/proc/self/fd"
FILE_TYPES = (io.FileIO, io.BufferedReader, io.BufferedRandom, io.TextIOWrapper)
_READING = ("seek", "read", "readall", "readinto")


@dataclass(frozen=True)
class OpenFile:
    #: As the user would spell it: `dataset.archive.fp`.
    name: str
    descriptor: int
    path: str | None
    file: Any = field(default=None, compare=False)


def held_handles(root: Any, name: str = "dataset") -> list[OpenFile]:
    """The regular files that `root` holds open for reading."""
    found: dict[int, OpenFile] = {}
    for part in walk(root, name):
        if not issubclass(type(part.value), FILE_TYPES):
            continue
        with suppress(OSError, ValueError):  # It is closed, or has no descriptor.
            file, descriptor = part.value, part.value.fileno()
            if file.readable() and stat.S_ISREG(os.fstat(descriptor).st_mode):
                path = getattr(file, "name", None)
                path = None if path is None or isinstance(path, int) else os.fsdecode(path)
                found.setdefault(descriptor, OpenFile(part.name, descriptor, path, file))
    return list(found.values())


def descriptors() -> set[int]:
    """All that are open in this process, where the system lists them."""
    return set(map(int, os.listdir(DESCRIPTORS) if sys.platform == "linux" else ()))


def offsets() -> dict[int, int]:
    """Where each open regular file stands. Call it just before a fork."""
    found = {}
    for descriptor in descriptors():
        with suppress(OSError):
            if descriptor > 2 and stat.S_ISREG(os.fstat(descriptor).st_mode):
                found[descriptor] = os.lseek(descriptor, 0, os.SEEK_CUR)
    return found


def unshare(root: Any, inherited: dict[int, int]) -> list[OpenFile]:
    """After a fork, give this process its own offset in each file that it may read.

    That is every read-only file, whoever holds it, and a writable one that `root` holds once it is
    read. Files that are only written, such as logs, must go on sharing. Returns the held ones that
    are read-only and still shared.
    """
    if not inherited:
        return []
    import fcntl

    held = {handle.descriptor: handle for handle in held_handles(root)}
    for descriptor, offset in inherited.items():
        with suppress(OSError):
            flags = fcntl.fcntl(descriptor, fcntl.F_GETFL)
            reopen = partial(_reopen, descriptor, flags & (os.O_ACCMODE | os.O_APPEND), offset)
            if flags & os.O_ACCMODE == os.O_RDONLY or (descriptor in held and flags & os.O_APPEND):
                reopen()
            elif descriptor in held:
                _before_first_read(held[descriptor].file, reopen)
            held.pop(descriptor, None)
    return list(held.values())


def _reopen(descriptor: int, flags: int, offset: int) -> None:
    own = os.open(f"{DESCRIPTORS}/{descriptor}", flags)
    os.lseek(own, offset, os.SEEK_SET)
    os.dup2(own, descriptor, os.get_inheritable(descriptor))
    os.close(own)


def _before_first_read(file: Any, call: Callable[[], None]) -> None:
    """Python's buffered files reach the system through their raw file's methods, by name."""
    raw = getattr(file, "buffer", file)
    raw = getattr(raw, "raw", raw)

    def intercept(name: str, *arguments: Any) -> Any:
        if name != "seek" or arguments[1:] in ((), (os.SEEK_SET,)):
            for each in _READING:
                vars(raw).pop(each, None)
            call()
        return getattr(type(raw), name)(raw, *arguments)

    vars(raw).update({name: partial(intercept, name) for name in _READING})
