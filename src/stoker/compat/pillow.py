"""The private names of Pillow's images, which lazy images rely on."""

import io
from functools import cache
from typing import Any

from PIL import Image
from PIL.PngImagePlugin import PngImageFile

#: The one attribute through which Pillow reaches an image's pixels.
PIXELS = "_im"


@cache
def allows_lazy_images() -> bool:
    """The self-check for all in this module."""
    file = io.BytesIO()
    Image.new("L", (1, 1)).save(file, "PNG")
    opened = Image.open(file)
    names = (PIXELS, "_mode", "_size", "_exclusive_fp", "_text", "png")
    return all(name in vars(opened) for name in names) and hasattr(opened, "_new")


def has_pixels(image: Any) -> bool:
    return image._im is not None


def without_pixels(mode: str, size: tuple[int, int]) -> Any:
    image = Image.Image()
    image._mode, image._size = mode, size
    return image


def sharing_pixels(image: Any) -> Any:
    """Another image on the same pixels, which is not tied to a file."""
    return image._new(image.im)


def mark_loaded(image: Any) -> None:
    """Leave an opened image as `load()` would, but for its pixels."""
    if type(image) is PngImageFile:
        image._text, image.png = image.png.im_text, None  # type: ignore[union-attr]
    if image._exclusive_fp:
        image.fp.close()
    image.tile, image.readonly, image.fp = [], 0, None
