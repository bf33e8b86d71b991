"""Decoded images as cache entries: a header, and then the pixels. It needs no kernel."""

import os
from struct import Struct
from typing import Any

from PIL import Image

from stoker.cache import versions
from stoker.cache.client import Cache
from stoker.cache.disk import Disk, NewEntry
from stoker.cache.disk_files import Hit
from stoker.cache.keys import pillow_settings
from stoker.cache.store import Entry
from stoker.fallback import Event, Tally

#: Height, width and channels, padded so that the pixels stay aligned.
HEADER = Struct("3q40x")
#: The variants for a whole image. Any other is planes after a program's first steps.
PLANES, INTERLEAVED = 0, 1
WHOLE = (PLANES, INTERLEAVED)


def shape_of(cache: Cache, entry: Entry) -> tuple[int, ...]:
    return HEADER.unpack_from(cache.view(entry))


def put_whole(cache: Cache, key: bytes, data: Any, shape: tuple[int, ...]) -> None:
    """`data` is interleaved."""
    cache.put_parts(key, [HEADER.pack(*shape), data], INTERLEAVED)


def whole_bytes(cache: Cache, key: bytes) -> bytes | None:
    """The interleaved pixels, if the cache has them so."""
    entry = cache.find(key, (INTERLEAVED,))
    copy = bytes(cache.view(entry)[HEADER.size :]) if entry else None
    return copy if entry and cache.holds(entry.offset) else None


def whole_image(cache: Cache, key: bytes, mode: str, size: tuple[int, int]) -> Image.Image | None:
    if (entry := cache.find(key, WHOLE)) is None:
        return None
    image = image_of(cache.view(entry), entry.variant, mode, size)
    return image if cache.holds(entry.offset) else None


def image_of(stored: memoryview, variant: int, mode: str, size: tuple[int, int]) -> Image.Image:
    """A copy of a whole image's entry."""
    data: Any = stored[HEADER.size :]
    if variant == PLANES and mode == "RGB":
        area = size[0] * size[1]
        planes = [Image.frombuffer("L", size, data[n * area : (n + 1) * area]) for n in range(3)]
        return Image.merge(mode, planes)
    return Image.frombytes(mode, size, data)


def is_on_disk(disk: Disk, key: bytes) -> bool:
    """At any size."""
    return not disk.is_slow and os.path.exists(disk.path_of(key, versions.of_pillow()))


def write_whole(
    disk: Disk, key: bytes, data: Any, shape: tuple[int, ...], seconds: float, tally: Tally
) -> None:
    """`data` is interleaved, and took this long to decode."""
    if disk.pays(len(data), seconds):
        path = disk.path_of(key, versions.of_pillow())
        disk.write([NewEntry(path, [HEADER.pack(*shape), data], INTERLEAVED, seconds)], tally)


def read_whole(cache: Cache, key: bytes, tally: Tally) -> Hit | None:
    """From the disk."""
    hit = cache.disk.get(key, versions.of_pillow(), tally) if cache.disk else None
    if hit is None or hit.variant not in WHOLE:
        return None
    tally[Event.DISK_HIT] += 1
    promote(cache, key, hit, hit.variant)
    return hit


def promote(cache: Cache, key: bytes, hit: Hit, variant: int) -> None:
    """Copy it to memory at its second use only, as fresh shared pages cost more than a read."""
    if hit.again and cache.wants(key, len(hit.data)):
        cache.put_parts(key, [hit.data], variant)


def key_suffix(mode: str, converts: bool = False) -> bytes:
    """What follows a file's key: the mode, and whether files of other modes are converted."""
    return b"%b %d %b" % (mode.encode(), converts, pillow_settings())
