"""Pillow's decoding, served from the cache, and its copies, put off."""

import io
import os
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from PIL import Image, ImageFile
from PIL.JpegImagePlugin import JpegImageFile
from PIL.PngImagePlugin import PngImageFile

from stoker.cache.keys import key_of_bytes, key_of_file
from stoker.fallback import Event
from stoker.patching import lazy_images
from stoker.patching.lazy_images import Promise
from stoker.patching.patches import Patch, here, suspended
from stoker.patching.pixels import BANDS, FilePixels, Pixels

#: The modes that kernels work on.
PLAIN_MODES = ("RGB", "L")


def patches() -> list[Patch]:
    return [
        Patch(ImageFile.ImageFile, "load", _load),
        Patch(Image.Image, "convert", _convert),
        Patch(Image.Image, "tobytes", _tobytes),
        Patch(Image, "fromarray", _fromarray),
    ]


def is_plain(image: Any) -> bool:
    """Whether the image is Pillow's own, and no more than grey or RGB pixels."""
    is_pillows = type(image).__module__.startswith("PIL.") and "transparency" not in image.info
    return is_pillows and image.mode in PLAIN_MODES


def promise_of(image: Any) -> Promise | None:
    """An image that has only been opened is first decoded, or found in the cache."""
    if vars(image).get("tile") and is_plain(image) and (pixels := _pixels_of(image)):
        if pixels.entry:
            _settle(image, pixels)
        elif _decode(image, pixels):
            lazy_images.give(image, Promise(pixels))
    return lazy_images.made_to(image)


def decodes(image: Any) -> bool:
    """False for a damaged file, whose error then waits for the step that first needs its pixels.

    The steps before that one draw, as they do in torchvision.
    """
    try:
        if vars(image).get("tile") and promise_of(image) is None:
            image.load()
    except Exception as error:
        image.load = partial(_raise, error)
    return "load" not in vars(image)


def _raise(error: Exception) -> None:
    raise error


def _load(load: Callable[[Any], Any], image: Any) -> Any:
    if not vars(image).get("tile") or (pixels := _pixels_of(image)) is None:
        return load(image)
    if pixels.entry:
        _settle(image, pixels)
    elif _decode(image, pixels):
        pixels.keep_whole()
    return Image.Image.load(image)


def _decode(image: Any, pixels: FilePixels) -> bool:
    """Load the image, and say whether the cache could stand in for that."""
    before = len(image.info), len(getattr(image, "private_chunks", ()))
    with suspended():
        image.load()
    pixels.adopt(image)
    # A PNG may keep text after its pixels, which only a real load would find.
    return before == (len(image.info), len(getattr(image, "private_chunks", ())))


def _settle(image: Any, pixels: FilePixels) -> None:
    """Leave the image as `load()` would."""
    here.tally[Event.CACHE_HIT] += 1
    if type(image) is PngImageFile:
        image._text, image.png = image.png.im_text, None  # type: ignore[union-attr]
    if image._exclusive_fp:
        image.fp.close()
    image.tile, image.readonly, image.fp = [], 0, None
    lazy_images.give(image, Promise(pixels))


def _pixels_of(image: Any) -> FilePixels | None:
    """For an image that has only been opened, from a file that may be cached."""
    if here.cache is None or type(image) not in (JpegImageFile, PngImageFile):
        return None
    if image.mode not in BANDS or image.decoderconfig or getattr(image, "is_animated", False):
        return None
    file, key = image.fp, None
    origin: int | bytes
    if type(file) is io.BytesIO and not file.closed:
        key = key_of_bytes(origin := file.getvalue())
    elif type(file) is io.BufferedReader and not file.closed and type(file.raw) is io.FileIO:
        key = key_of_file(os.fstat(origin := file.fileno()))
    if key is None or image._im is not None:
        return None
    how = image.mode, image.size, image.tile, ImageFile.LOAD_TRUNCATED_IMAGES
    return FilePixels(image, here.cache, key + repr(how).encode(), origin)


def _convert(convert: Callable[..., Any], image: Any, *args: Any, **kwargs: Any) -> Any:
    given = [*args, *kwargs.values()]
    mode = given[0] if len(given) == 1 and kwargs.keys() <= {"mode"} else None
    known = mode in PLAIN_MODES and (mode == image.mode or here.edits) and is_plain(image)
    if not known or (promise := promise_of(image)) is None:
        return convert(image, *args, **kwargs)
    assert mode is not None
    promise = promise.then() if mode == image.mode else promise.then(("channels", BANDS[mode]))
    return lazy_images.new_image(promise, mode, image.size, image.info)


def _tobytes(tobytes: Callable[..., bytes], image: Any, *args: Any, **kwargs: Any) -> bytes:
    """NumPy and torchvision get their arrays through this."""
    promise = None if args or kwargs else promise_of(image)
    return bytes(promise.result().data()) if promise else tobytes(image, *args, **kwargs)


def _fromarray(fromarray: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Not for grey images, which Pillow builds on the array's own memory."""
    array = args[0] if len(args) == 1 and not kwargs else None
    if type(array) is np.ndarray and array.shape[2:] == (3,) and array.dtype == np.uint8:
        size = array.shape[1], array.shape[0]
        if array.size:
            pixels = Pixels("RGB", size, array.tobytes())
            return lazy_images.new_image(Promise(pixels), "RGB", size, {})
    return fromarray(*args, **kwargs)
