"""What a Pillow image adds to a fingerprint."""

from typing import Any

from xxhash import xxh3_128_digest

from stoker.patching.pure_calls.classes import Unsure


def image_state(image: Any) -> Any:
    if not type(image).__module__.startswith("PIL."):
        raise Unsure
    try:
        pixels = xxh3_128_digest(image.tobytes())
    except Exception as error:  # The call itself raises it again, in the library's own way.
        raise Unsure from error
    palette = image.palette and (image.palette.mode, image.getpalette(None))
    return "image", image.mode, image.size, pixels, palette, repr(image.info)
