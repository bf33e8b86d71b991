"""gzip and zstd. Both release the GIL."""

import threading
from dataclasses import dataclass
from typing import Any

import deflate
import zstandard

#: The levels that each takes, and its default.
LEVELS = {"gzip": (range(1, 10), 4), "zstd": (range(1, 23), 3)}
SUFFIXES = {None: "", "gzip": ".gz", "zstd": ".zst"}


@dataclass(frozen=True)
class Codec:
    name: str | None = None
    level: int | None = None

    def compress(self, data: bytes) -> Any:
        if self.name is None or self.level is None:
            return data
        if self.name == "gzip":
            return deflate.gzip_compress(data, self.level)
        return zstandard.compress(data, self.level)

    def decompress(self, data: Any, size: int) -> Any:
        if self.name is None:
            return data
        return deflate.gzip_decompress(data, size) if self.name == "gzip" else unzstd(data, size)


class _Decompressors(threading.local):
    """A decompressor takes longer to make than to use, and serves one thread at a time."""

    def __init__(self) -> None:
        self.zstd = zstandard.ZstdDecompressor()


_decompressors = _Decompressors()


def unzstd(data: Any, size: int) -> bytes:
    return _decompressors.zstd.decompress(data, max_output_size=size)
