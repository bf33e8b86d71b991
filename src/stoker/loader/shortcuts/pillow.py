"""Pillow's decoding, served from the cache.

Note [Pixels on demand]. Pillow reaches an image's pixels through its attribute `_im` alone. A
cached image has no such attribute at first, so the first look falls through to `_OnDemand`, which
copies the pixels in. A fused pipeline never looks, and reads the cache itself.
"""

import io
import os
from collections.abc import Callable
from typing import Any, NamedTuple

from PIL import Image, ImageFile
from PIL.JpegImagePlugin import JpegImageFile
from PIL.PngImagePlugin import PngImageFile

from stoker.loader.cache import Cache, Entry
from stoker.loader.keys import key_of_bytes, key_of_file
from stoker.loader.shortcuts.patches import Patch, here

MODES = ("RGB", "L", "RGBA", "P")


class Promise(NamedTuple):
    cache: Cache
    entry: Entry
    #: The file's path or bytes, for when the cache has had to give the memory back.
    origin: str | bytes


class _OnDemand:
    def __get__(self, image: Any, kind: type) -> Any:
        promise = vars(image).pop("_promise", None) if image is not None else None
        if promise is None:
            raise AttributeError("_im")
        cache, entry, origin = promise
        filled = Image.frombytes(image.mode, image.size, cache.view(entry))  # type: ignore[arg-type]
        if not cache.holds(entry.offset):
            filled = Image.open(origin if isinstance(origin, str) else io.BytesIO(origin))
            filled.load()
        image._im = filled.im
        return filled.im


def patches() -> list[Patch]:
    if "_im" not in vars(Image.Image()):
        return []
    Image.Image._im = _OnDemand()  # type: ignore[assignment]
    return [Patch(ImageFile.ImageFile, "load", _load), Patch(Image.Image, "convert", _convert)]


def promise_of(image: Any) -> Promise | None:
    """Where the cache has this image's pixels, if nobody has looked at them or changed them."""
    own = vars(image)
    if own.get("tile") and here.cache and (source := _source_of(image)):
        _settle(image, here.cache, *source)
    return None if "_im" in own else own.get("_promise")


def _load(load: Callable[[Any], Any], image: Any) -> Any:
    cache, source = here.cache, _source_of(image) if vars(image).get("tile") else None
    if cache is None or source is None:
        return load(image)
    if _settle(image, cache, *source):
        return Image.Image.load(image)
    before = len(image.info), len(getattr(image, "private_chunks", ()))
    access = load(image)
    # A PNG may keep text after its pixels, which only a real load would find.
    if before == (len(image.info), len(getattr(image, "private_chunks", ()))):
        size = image.height * image.width * len(image.getbands())
        if size and cache.has_room(size):
            pixels = Image.Image()._new(image.im).tobytes()
            cache.put_bytes(source[0], pixels, image.height, image.width, len(image.getbands()))
    return access


def _convert(convert: Callable[..., Any], image: Any, *args: Any, **kwargs: Any) -> Any:
    same = [*args, *kwargs.values()] == [image.mode] and image.mode in ("RGB", "L")
    if not same or (promise := promise_of(image)) is None:
        return convert(image, *args, **kwargs)
    copy = Image.Image()
    copy._mode, copy._size, copy.info = image.mode, image.size, image.info.copy()
    _promise(copy, promise)
    return copy


def _source_of(image: Any) -> tuple[bytes, str | bytes] | None:
    """The key and origin of an image that has only been opened."""
    if type(image) not in (JpegImageFile, PngImageFile) or image.mode not in MODES:
        return None
    if image.decoderconfig or getattr(image, "is_animated", False) or image._im is not None:
        return None
    file, key = image.fp, None
    origin: str | bytes
    if type(file) is io.BytesIO and not file.closed:
        key = key_of_bytes(origin := file.getvalue())
    elif type(file) is io.BufferedReader and not file.closed and isinstance(file.name, str):
        key, origin = key_of_file(os.fstat(file.fileno())), file.name
    if key is None:
        return None
    how = image.mode, image.size, image.tile, ImageFile.LOAD_TRUNCATED_IMAGES
    return key + repr(how).encode(), origin


def _settle(image: Any, cache: Cache, key: bytes, origin: str | bytes) -> bool:
    """Leave the image as `load()` would, if the cache has it."""
    if (entry := cache.find(key)) is None:
        return False
    if type(image) is PngImageFile:
        image._text, image.png = image.png.im_text, None  # type: ignore[union-attr]
    if image._exclusive_fp:
        image.fp.close()
    image.tile, image.readonly, image.fp = [], 0, None
    _promise(image, Promise(cache, entry, origin))
    return True


def _promise(image: Any, promise: Promise) -> None:
    del image._im
    image._promise = promise
