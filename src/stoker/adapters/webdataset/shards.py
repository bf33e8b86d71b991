"""Reads a local shard by an index that its first pass left in the cache, and batches in place."""

import os
import sys
import tarfile
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from stoker.cache import values
from stoker.cache.client import Cache
from stoker.cache.keys import key_of_file
from stoker.compat.archives import is_on_disk, is_uncompressed
from stoker.fallback import Event
from stoker.patching.patches import Patch, by_name, fetch
from stoker.patching.stacking import Stacking


def batching_patches() -> list[Patch]:
    return by_name({"webdataset.filters.combine_values": _combine}, ())


def reading_patches() -> list[Patch]:
    return [Patch(tarfile, "open", _open)]


def _combine(combine: Callable[..., Any], column: Any, *args: Any, **kwargs: Any) -> Any:
    stacking = Stacking(fetch.resources.allocate_batch)
    return stacking(lambda values: combine(values, *args, **kwargs), column)


def _open(open_tar: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Only for webdataset's own loop, which asks no more of a tar file than `_Indexed` gives."""
    caller, file, cache = sys._getframe(2), kwargs.get("fileobj"), fetch.resources.cache
    is_its = caller.f_globals.get("__name__") == "webdataset.tariterators"
    is_usual = not args and kwargs == {"fileobj": file, "mode": "r|*"}
    if not (is_its and is_usual and cache and open_tar == tarfile.TarFile.open):
        return open_tar(*args, **kwargs)
    if file is None or not is_on_disk(file) or not file.seekable() or file.tell():
        return open_tar(**kwargs)
    if (key := key_of_file(status := os.fstat(file.fileno()))) is None:
        return open_tar(**kwargs)
    if (index := values.get(cache, key := key + b"tar index")) is not values.MISSING:
        fetch.resources.tally[Event.CACHE_HIT] += 1
        return _Indexed(file, index)
    return _Indexing(open_tar(**kwargs), status.st_size, cache, key)


class _Member(NamedTuple):
    name: str
    start: int
    size: int

    def isreg(self) -> bool:
        return True


class _Indexing:
    """A tar stream that notes its regular files. Only a whole and sound shard gets an index."""

    def __init__(self, stream: Any, size: int, cache: Cache, key: bytes) -> None:
        self._stream, self._size, self._cache, self._key = stream, size, cache, key
        self.extractfile = stream.extractfile

    def __iter__(self) -> Iterator[Any]:
        index, is_plain = [], is_uncompressed(self._stream)
        for member in self._stream:
            if member.isreg():
                index.append((member.name, member.offset_data, member.size))
                is_plain &= not member.issparse() and member.offset_data + member.size <= self._size
            yield member
            self._stream.members = []
        if is_plain and self._cache.wants(self._key):
            values.put(self._cache, self._key, values.serialized(index))


class _Indexed:
    def __init__(self, file: Any, index: list[tuple[str, int, int]]) -> None:
        self._file, self._index = file, index

    def __iter__(self) -> Iterator[_Member]:
        return map(_Member._make, self._index)

    def extractfile(self, member: _Member) -> "_Indexed":
        self._member = member
        return self

    def read(self) -> bytes:
        self._file.seek(self._member.start)
        if len(data := self._file.read(self._member.size)) != self._member.size:
            raise tarfile.ReadError("unexpected end of data")
        return data
