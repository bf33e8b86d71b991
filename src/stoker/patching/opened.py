"""Makes an image that Pillow has only opened a lazy one. Errors come when Pillow's would."""

from functools import partial
from typing import Any

import numpy as np
from PIL.JpegImagePlugin import JpegImageFile
from PIL.PngImagePlugin import PngImageFile

from stoker.compat import pillow
from stoker.decoding.entries import key_suffix
from stoker.patching.lazy_images import LazyImage, is_plain, lazy_part, make_lazy
from stoker.patching.origins import Origin, origin_of
from stoker.patching.patches import fetch, suspended
from stoker.patching.pixels import BANDS, FilePixels


def lazy_of(image: Any) -> LazyImage | None:
    """An image that has only been opened is first found in the cache, checked or decoded."""
    if vars(image).get("tile") and is_plain(image) and (found := _file_of(image)):
        pixels, origin = found
        if pixels.is_cached():
            _put_off(image, pixels, origin)
        elif content := _sound_content(image, origin):
            _put_off(image, pixels, Origin(content))
        elif fetch.resources.cache and _decode(image, pixels):
            make_lazy(image, LazyImage(pixels))
    return lazy_part(image)


def load(image: Any) -> bool:
    """Give an opened image its pixels through the cache. False if Pillow has to."""
    if not (vars(image).get("tile") and fetch.resources.cache and (found := _file_of(image))):
        return False
    pixels, origin = found
    if pixels.is_cached():
        _put_off(image, pixels, origin)
    elif _decode(image, pixels):
        pixels.keep_whole()
    return True


def decodes(image: Any) -> bool:
    """False for a damaged file, whose error then waits for the step that first needs its pixels.

    The steps before that one draw, as they do in torchvision.
    """
    own = vars(image)
    if own.get("tile"):
        try:
            if lazy_of(image) is None:
                image.load()
        except Exception as error:
            image.load = partial(_raise, error)
    return "load" not in own


def _raise(error: Exception) -> None:
    raise error


def _file_of(image: Any) -> tuple[FilePixels, Origin] | None:
    """The pixels of a JPEG or PNG file as it was opened, and its bytes."""
    if type(image) not in (JpegImageFile, PngImageFile) or pillow.has_pixels(image):
        return None
    if image.mode not in BANDS or image.decoderconfig or getattr(image, "is_animated", False):
        return None
    if (origin := origin_of(image.fp)) is None:
        return None
    key = origin.key() if fetch.resources.cache else None
    return FilePixels(image, key and key + b"opened " + key_suffix(image.mode)), origin


def _sound_content(image: Any, origin: Origin) -> bytes | None:
    """The bytes of a JPEG that the kernel will decode with no error."""
    if not (fetch.fuses and type(image) is JpegImageFile and (content := origin.content())):
        return None
    from stoker.decoding import jpeg  # Imported late, as it loads the compiler.

    (job,) = jpeg.checked([np.frombuffer(content, np.uint8)], BANDS[image.mode], False, 1)
    return content if not job["failed"] and (job["width"], job["height"]) == image.size else None


def _put_off(image: Any, pixels: FilePixels, origin: Origin) -> None:
    pixels.keep_file(origin)
    pillow.mark_loaded(image)
    make_lazy(image, LazyImage(pixels))


def _decode(image: Any, pixels: FilePixels) -> bool:
    """Load the image, and say whether the cache could stand in for that."""
    before = len(image.info), len(getattr(image, "private_chunks", ()))
    with suspended():
        image.load()
    pixels.adopt(image)
    # A PNG may keep text after its pixels, which only a real load would find.
    return before == (len(image.info), len(getattr(image, "private_chunks", ())))
