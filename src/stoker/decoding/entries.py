"""Decoded images as cache entries: a header, and then the pixels. It needs no kernel."""

from struct import Struct
from typing import Any

from PIL import Image

from stoker.cache.client import Cache
from stoker.cache.keys import pillow_settings
from stoker.cache.store import Entry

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
    data: Any = cache.view(entry)[HEADER.size :]
    if entry.variant == PLANES and mode == "RGB":
        area = size[0] * size[1]
        planes = [Image.frombuffer("L", size, data[n * area : (n + 1) * area]) for n in range(3)]
        image = Image.merge(mode, planes)
    else:
        image = Image.frombytes(mode, size, data)
    return image if cache.holds(entry.offset) else None


def key_suffix(mode: str, converts: bool = False) -> bytes:
    """What follows a file's key: the mode, and whether files of other modes are converted."""
    return b"%b %d %b" % (mode.encode(), converts, pillow_settings())
