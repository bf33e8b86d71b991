"""Cache keys that change whenever the bytes do."""

import os
import stat
import time
from struct import Struct
from typing import Any

from PIL import Image, ImageFile
from xxhash import xxh3_128_digest

from stoker.cache.file_systems import name_of

#: A file that was changed more recently could be changed again with no new timestamp.
SETTLE_SECONDS = 2
#: How keys start that are made of a hash of the input, and of settings alone.
BY_CONTENT, BY_SETTINGS = b"#", b"="
_IDENTITY = Struct("9s2Q2q")


def key_of_file(status: os.stat_result) -> bytes | None:
    """None if the file must not be cached."""
    times = status.st_mtime_ns, status.st_ctime_ns
    return key_of_identity(status.st_mode, status.st_dev, status.st_ino, status.st_size, *times)


def key_of_identity(
    mode: int, device: int, inode: int, size: int, modified_ns: int, changed_ns: int
) -> bytes | None:
    settled = time.time_ns() - max(modified_ns, changed_ns) >= SETTLE_SECONDS * 10**9
    if not settled or not stat.S_ISREG(mode):
        return None
    return _IDENTITY.pack(name_of(device), inode % 2**64, size, modified_ns, changed_ns)


def file_part(key: bytes) -> bytes:
    """A file's own key, without the settings that follow it."""
    return key[: _IDENTITY.size]


def key_of_bytes(data: Any) -> bytes:
    return BY_CONTENT + xxh3_128_digest(data)


def is_by_content(key: bytes) -> bool:
    return key.startswith(BY_CONTENT)


def as_probe(key: bytes) -> bytes:
    """The form of a key that is stored even while entries found by content don't come back."""
    return BY_CONTENT + b"\0" + key if is_by_content(key) else key


def pillow_settings() -> bytes:
    """Those under which one file gives pixels or an error."""
    return b"%d %r " % (bool(ImageFile.LOAD_TRUNCATED_IMAGES), Image.MAX_IMAGE_PIXELS)
