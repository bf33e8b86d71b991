"""One entry on disk: a file with a header and a checksum, which appears whole or not at all.

Nothing is synced. After a power cut the checksum finds what did not reach the disk.
"""

import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from struct import Struct
from typing import Any, NamedTuple

import deflate
import numpy as np
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]
#: The entry's name, its variant, and the seconds that it took to make. The checksum follows.
_FIELDS, _CHECKSUM = Struct("<32sqd"), Struct("<I12x")
HEADER_BYTES = _FIELDS.size + _CHECKSUM.size
#: A hit is noted in the file's time of modification: a job's first, and then one in this long.
TOUCH_SECONDS = 600


class Damaged(OSError):
    """The file is not what was written."""


class Hit(NamedTuple):
    data: Bytes
    variant: int
    seconds: float
    #: Whether this job has used it before.
    again: bool


def read(path: str, job_start_ns: int, allocate: Callable[[int], Bytes | None]) -> Hit | None:
    """None if `allocate` gives no memory for it."""
    file = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    try:
        status = os.fstat(file)
        if status.st_size <= HEADER_BYTES or status.st_uid != os.geteuid():
            raise Damaged
        if (data := allocate(status.st_size - HEADER_BYTES)) is None:
            return None
        fields, checksum = bytearray(_FIELDS.size), bytearray(_CHECKSUM.size)
        is_whole = os.readv(file, [fields, checksum, data.data]) == status.st_size
        name, variant, seconds = _FIELDS.unpack(fields)
        if not is_whole or name != _name_in(path) or checksum != _checksum([fields, data]):
            raise Damaged
        now, again = time.time_ns(), status.st_mtime_ns >= job_start_ns
        if not again or now - status.st_mtime_ns > TOUCH_SECONDS * 10**9:
            with suppress(OSError):  # The disk is read-only.
                os.utime(file, ns=(now, now))
        return Hit(data, variant, seconds, again)
    finally:
        os.close(file)


def write(path: str, parts: Sequence[Any], variant: int, seconds: float) -> None:
    fields = _FIELDS.pack(_name_in(path), variant, seconds)
    temporary = f"{path}.{os.urandom(6).hex()}.tmp"
    try:
        with open(temporary, "xb", opener=_create) as file:
            file.writelines([fields, _checksum([fields, *parts]), *parts])
            file.flush()
            # By the clock that the job's start was read from, and not the file system's.
            os.utime(file.fileno(), ns=(time.time_ns(),) * 2)
        os.replace(temporary, path)
    except BaseException:
        with suppress(OSError):
            os.unlink(temporary)
        raise


def _create(path: str, flags: int) -> int:
    try:
        return os.open(path, flags, 0o600)
    except FileNotFoundError:
        with suppress(FileExistsError):
            os.mkdir(os.path.dirname(path), 0o700)
        return os.open(path, flags, 0o600)


def _name_in(path: str) -> bytes:
    return path[-32:].encode()


def _checksum(parts: Sequence[Any]) -> bytes:
    checksum = 0
    for part in parts:
        checksum = deflate.crc32(part, checksum)
    return _CHECKSUM.pack(checksum)
