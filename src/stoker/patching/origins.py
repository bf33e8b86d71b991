"""The bytes behind an open file: their cache key, and a way to read them after it is closed."""

import io
import os
import time
import warnings
from collections.abc import Callable
from typing import Any, ClassVar

import deflate

from stoker.cache.keys import SETTLE_SECONDS, key_of_bytes, key_of_file
from stoker.compat.archives import Member, is_on_disk, member_of

#: With this many descriptors held for lazy images, a further file is read at once instead.
MAX_DESCRIPTORS = 64
#: A file that was last changed before this is as it was when the program opened it.
_OLD_NS = time.time_ns() - SETTLE_SECONDS * 10**9
_OVERWRITTEN = (
    "stoker: an image's file was changed after the image was loaded and before its pixels were "
    "used, so that sample may have the new pixels. From now on each file is read at once."
)


class Origin:
    """Bytes in memory."""

    def __init__(self, content: bytes) -> None:
        self._content = content

    def key(self) -> bytes | None:
        return key_of_bytes(self._content)

    def content(self) -> bytes:
        """Empty if an archive's member is damaged."""
        return self._content

    def kept(self) -> "Origin":
        """One that lasts when the user's file is closed or deleted."""
        return self


class _OnDisk(Origin):
    _held: ClassVar[set[int]] = set()
    may_be_overwritten = False
    _owns = False

    def __init__(self, place: Member, key: bytes | None, modified_ns: int) -> None:
        self._place, self._key, self._modified_ns = place, key, modified_ns

    def __del__(self, close: Callable[[int], None] = os.close) -> None:
        if self._owns:
            self._held.discard(self._place.descriptor)
            close(self._place.descriptor)

    def key(self) -> bytes | None:
        return self._key

    def content(self) -> bytes:
        descriptor, start, size, inflated_size, crc = self._place
        data = os.pread(descriptor, size, start)
        if self._owns and os.fstat(descriptor).st_mtime_ns != self._modified_ns:
            expect_overwriting()
            warnings.warn(_OVERWRITTEN, stacklevel=1)
        try:
            if inflated_size is not None:
                data = bytes(deflate.deflate_decompress(data, inflated_size))
        except deflate.DeflateError:
            return b""
        is_whole = len(data) == (size if inflated_size is None else inflated_size)
        return data if is_whole and (crc is None or crc == deflate.crc32(data)) else b""

    def kept(self) -> Origin:
        if self.may_be_overwritten or len(self._held) >= MAX_DESCRIPTORS:
            return Origin(self.content())
        place = Member(os.dup(self._place.descriptor), *self._place[1:])
        own = _OnDisk(place, self._key, self._modified_ns)
        own._owns = True
        self._held.add(own._place.descriptor)
        return own


def expect_overwriting() -> None:
    """From now on a file's bytes are read when Pillow would read them, even if they are cached."""
    _OnDisk.may_be_overwritten = True


def origin_of(file: Any) -> Origin | None:
    """For bytes in memory, a file on a disk, or a member of a zip or tar file there."""
    if type(file) is io.BytesIO:
        return None if file.closed else Origin(file.getvalue())
    if is_on_disk(file):
        status = os.fstat(descriptor := file.fileno())
        # A pipe has no size.
        if not status.st_size or (status.st_ctime_ns > _OLD_NS and _has_stale_buffer(file)):
            return None
        whole = Member(descriptor, 0, status.st_size)
        return _OnDisk(whole, key_of_file(status), status.st_mtime_ns)
    if (member := member_of(file)) is None or file.closed:
        return None
    key = key_of_file(status := os.fstat(member.descriptor))
    key = key and key + b"member %d %d " % (member.start, member.size)
    return _OnDisk(member, key, status.st_mtime_ns)


def _has_stale_buffer(file: Any) -> bool:
    """Whether it was written over after it was opened. Pillow then reads some of the old bytes."""
    buffered = file.peek()
    return not buffered or buffered != os.pread(file.fileno(), len(buffered), file.tell())
