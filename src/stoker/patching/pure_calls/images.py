"""Pillow images as the inputs of pure calls.

An image is known by its pixels, as it may be lazy in one epoch and not in another. The cache keeps
their digest under a lazy image's key, so that it needn't be decoded again.
"""

from typing import Any

from PIL import Image
from xxhash import xxh3_128_digest

from stoker.cache import values
from stoker.cache.client import Cache
from stoker.cache.keys import BY_SETTINGS
from stoker.compat.pillow import PIXELS
from stoker.decoding import entries
from stoker.patching.lazy_images import LazyImage
from stoker.patching.opened import lazy_of
from stoker.patching.patches import fetch
from stoker.patching.pure_calls.classes import Unsure

#: The variant of an entry with no pixels, which only shows that a file decodes with no error.
SOUND = -1


def image_state(image: Any) -> Any:
    if not type(image).__module__.startswith("PIL."):
        raise Unsure
    try:
        pixels = _digest(image)
    except Exception as error:  # The call itself raises it again, in the library's own way.
        raise Unsure from error
    palette = image.palette and (image.palette.mode, image.getpalette(None))
    info = {name: it if type(it) is bytes else repr(it) for name, it in image.info.items()}
    return "image", image.mode, image.size, pixels, palette, info


def _digest(image: Any) -> bytes:
    cache = fetch.resources.cache
    lazy = lazy_of(image) if fetch.active and PIXELS in vars(Image.Image) else None
    if not (cache and lazy and (name := lazy.key())):
        return xxh3_128_digest(image.tobytes())
    if (digest := values.get(cache, BY_SETTINGS + name)) is values.MISSING:
        digest = _without_storing(cache, lazy, image)
        values.put_bytes(cache, BY_SETTINGS + name, digest)
    return digest


def _without_storing(cache: Cache, lazy: LazyImage, image: Any) -> bytes:
    """The call's result is cached, so the pixels need not be. A later run's disk needs them."""
    pixels, edits = lazy.parts
    key = pixels.key
    if key is None or edits or cache.disk or cache.find(key):
        return xxh3_128_digest(image.tobytes())
    pixels.key = None
    digest = xxh3_128_digest(image.tobytes())
    cache.put_parts(key, [entries.HEADER.pack(0, 0, 0)], SOUND)
    return digest
