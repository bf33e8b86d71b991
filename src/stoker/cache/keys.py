"""Cache keys that change whenever the bytes do."""

import hashlib
import os
import stat
import time
from typing import Any

from PIL import Image, ImageFile

#: A file that was changed more recently could be changed again with no new timestamp.
SETTLE_SECONDS = 2


def key_of_file(status: os.stat_result) -> bytes | None:
    """None if the file must not be cached."""
    settled = time.time() - max(status.st_mtime, status.st_ctime) >= SETTLE_SECONDS
    if not settled or not stat.S_ISREG(status.st_mode):
        return None
    times = status.st_mtime_ns, status.st_ctime_ns
    return b"%d %d %d %d %d " % (status.st_dev, status.st_ino, status.st_size, *times)


def key_of_bytes(data: Any) -> bytes:
    return hashlib.sha256(data).digest()


def pillow_settings() -> bytes:
    """Those under which one file gives pixels or an error."""
    return b"%d %r " % (bool(ImageFile.LOAD_TRUNCATED_IMAGES), Image.MAX_IMAGE_PIXELS)
