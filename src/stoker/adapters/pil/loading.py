"""Pillow's decoding, served from the cache, and its copies, put off."""

import io
import re
import sys
from collections.abc import Callable
from types import FunctionType
from typing import Any

import numpy as np
from PIL import Image, ImageFile

from stoker.compat.bytecode import drops_result
from stoker.inspection.code import package_of
from stoker.inspection.survey import Survey
from stoker.patching import opened, origins
from stoker.patching.lazy_images import (
    ON_DEMAND,
    PLAIN_MODES,
    LazyImage,
    is_plain,
    lazy_part,
    load_pending,
    new_image,
)
from stoker.patching.opened import lazy_of
from stoker.patching.patches import Patch, fetch
from stoker.patching.pixels import BANDS, Pixels
from stoker.transforms.operations import SetChannels

#: With one of these in the user's code, a file may be written over while its image is still lazy.
_WRITING = re.compile(
    r"(im|p)?(write|save)(_\w+|fig|lines)?|dump|tofile|f?truncate|copy(2|file|fileobj|tree)"
    r"|extractall|urlretrieve|download_\w+|system"
)
#: So it may if that code names one of these modules, or a function of theirs.
_WRITING_MODULES = {"shutil", "subprocess"}


def patches(survey: Survey) -> list[Patch]:
    if _may_write(survey):
        origins.expect_overwriting()
    return [
        ON_DEMAND,
        Patch(ImageFile.ImageFile, "load", _load_file),
        Patch(Image.Image, "load", _load),
        Patch(Image.Image, "save", _save),
        Patch(Image.Image, "copy", _copy),
        Patch(Image.Image, "convert", _convert),
        Patch(Image.Image, "tobytes", _tobytes),
        Patch(Image, "fromarray", _fromarray),
    ]


def _may_write(survey: Survey) -> bool:
    names = survey.own_names
    values = [vars(module).get(name) for module in survey.namespaces for name in names]
    homes = {package_of(value) for value in values if type(value) is FunctionType}
    return any(map(_WRITING.fullmatch, names)) or bool((homes | survey.packages) & _WRITING_MODULES)


def _load_file(load: Callable[[Any], Any], image: Any) -> Any:
    """It returns access to the pixels, so they stay put off only if the caller drops that."""
    is_dropped = is_plain(image) and drops_result(sys._getframe(2), "load")
    if is_dropped and lazy_of(image):
        return None
    if not opened.load(image):
        return load(image)
    return None if is_dropped else Image.Image.load(image)


def _load(load: Callable[[Any], Any], image: Any) -> Any:
    is_put_off = lazy_part(image) and is_plain(image) and drops_result(sys._getframe(2), "load")
    return None if is_put_off else load(image)


def _save(save: Callable[..., None], image: Any, fp: Any, *args: Any, **kwargs: Any) -> None:
    """The file may be the one that this image, or another, is still to be read from."""
    if type(fp) is not io.BytesIO:
        origins.expect_overwriting()
        lazy_of(image)
        load_pending()
    save(image, fp, *args, **kwargs)


def _copy(copy: Callable[[Any], Any], image: Any) -> Any:
    if not is_plain(image) or (lazy := lazy_of(image)) is None:
        return copy(image)
    return new_image(lazy.then(), image.mode, image.size, image.info)


def _convert(convert: Callable[..., Any], image: Any, *args: Any, **kwargs: Any) -> Any:
    given = [*args, *kwargs.values()]
    mode = given[0] if len(given) == 1 and kwargs.keys() <= {"mode"} else None
    known = mode in PLAIN_MODES and (mode == image.mode or fetch.fuses) and is_plain(image)
    if not known or (lazy := lazy_of(image)) is None:
        return convert(image, *args, **kwargs)
    assert mode is not None
    lazy = lazy.then() if mode == image.mode else lazy.then(SetChannels(BANDS[mode]))
    return new_image(lazy, mode, image.size, image.info)


def _tobytes(tobytes: Callable[..., bytes], image: Any, *args: Any, **kwargs: Any) -> bytes:
    """NumPy and torchvision get their arrays through this."""
    lazy = None if args or kwargs else lazy_of(image)
    return bytes(lazy.result().data()) if lazy else tobytes(image, *args, **kwargs)


def _fromarray(fromarray: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Not for grey images, which Pillow builds on the array's own memory."""
    array = args[0] if len(args) == 1 and not kwargs else None
    if type(array) is np.ndarray and array.shape[2:] == (3,) and array.dtype == np.uint8:
        size = array.shape[1], array.shape[0]
        if array.size:
            pixels = Pixels("RGB", size, array.tobytes())
            return new_image(LazyImage(pixels), "RGB", size, {})
    return fromarray(*args, **kwargs)
