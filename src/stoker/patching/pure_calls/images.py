"""Pillow images as the inputs of pure calls. A lazy one is named by its file, and not decoded."""

from collections.abc import Callable, Sequence
from typing import Any

from PIL import Image
from xxhash import xxh3_128_digest

from stoker.compat.pillow import PIXELS
from stoker.decoding import entries
from stoker.patching.lazy_images import lazy_part
from stoker.patching.opened import lazy_of
from stoker.patching.patches import fetch
from stoker.patching.pure_calls.classes import Unsure

#: The variant of an entry with no pixels, which only shows that a file decodes with no error.
SOUND = -1


def image_state(image: Any) -> Any:
    if not type(image).__module__.startswith("PIL."):
        raise Unsure
    try:
        lazy = lazy_of(image) if fetch.active and PIXELS in vars(Image.Image) else None
        pixels = (lazy and lazy.key()) or xxh3_128_digest(image.tobytes())
    except Exception as error:  # The call itself raises it again, in the library's own way.
        raise Unsure from error
    palette = image.palette and (image.palette.mode, image.getpalette(None))
    info = {name: it if type(it) is bytes else repr(it) for name, it in image.info.items()}
    return "image", image.mode, image.size, pixels, palette, info


def only_once(images: Sequence[Any], compute: Callable[[], Any]) -> Callable[[], Any]:
    """For a call whose result is cached, so that its images' own pixels need not be."""

    def without_storing() -> Any:
        cache = fetch.resources.cache
        if cache is None or cache.disk:  # The next run would have to decode them to trust them.
            return compute()
        lazies = [lazy_part(image) for image in images if isinstance(image, Image.Image)]
        files = [lazy.parts[0] for lazy in lazies if lazy and not lazy.parts[1]]
        keys = {
            file: file.key for file in files if file.key and not cache.find(file.key, entries.WHOLE)
        }
        for file in keys:
            file.key = None
        result = compute()
        for key in keys.values():
            if not cache.find(key):
                cache.put_parts(key, [entries.HEADER.pack(0, 0, 0)], SOUND)
        return result

    return without_storing
