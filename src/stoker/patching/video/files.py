"""Which sources of video may be cached."""

import os
import re
from typing import Any

from stoker.cache.keys import key_of_bytes, key_of_file
from stoker.fallback import Fallback

#: These have an index to seek by. A playlist would name other files, whose changes go unseen.
_CONTAINERS = re.compile(
    rb"....(ftyp|moov|mdat|wide|free)|\x1a\x45\xdf\xa3|RIFF....AVI ", re.DOTALL
)
_HEAD_BYTES = 12
_NO_FILE = "a video that is not a file, or has only just been written, is not cached"


class VideoFile:
    """An MP4, MOV, Matroska, WebM or AVI file, or its bytes. Anything else raises Fallback."""

    def __init__(self, source: Any) -> None:
        #: What opens it again, also from another working directory.
        self.source: Any
        if type(source) is bytes:
            self.source, self.key, self.size = source, key_of_bytes(source), len(source)
            head = source[:_HEAD_BYTES]
        else:
            head = self._identify(source)
        if not _CONTAINERS.match(head):
            raise Fallback("only MP4, MOV, Matroska, WebM and AVI videos are cached")
        self.is_avi = head.startswith(b"RIFF")

    def is_current(self) -> bool:
        """Whether its path still leads to the same bytes."""
        try:
            return type(self.source) is bytes or key_of_file(os.stat(self.source)) == self.key
        except OSError:
            return False

    def _identify(self, path: Any) -> bytes:
        if not isinstance(path, str | os.PathLike):
            raise Fallback(_NO_FILE)
        try:
            self.source = os.path.join(os.getcwd(), path)
            if (key := key_of_file(status := os.stat(self.source))) is None:
                raise Fallback(_NO_FILE)
            self.key, self.size = key, status.st_size
            with open(self.source, "rb", buffering=0) as file:
                return file.read(_HEAD_BYTES)
        except (OSError, TypeError, ValueError):
            raise Fallback(_NO_FILE) from None
