"""Quicker `cv2.cvtColor` to and from HSV, and `cv2.LUT`, with the same bytes."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import cv2
import numpy as np

from stoker.adapters.cv2.arguments import channels_of, is_worthwhile, noise
from stoker.adapters.cv2.kernels import pixels
from stoker.adapters.cv2.kernels.compiler import compiled
from stoker.fallback import need
from stoker.patching.replacements import Call, Replacement, Work

#: OpenCV rounds the pixels at a row's end in another way, if they don't fill a register.
_WIDEST_REGISTER = 64
#: Whether blue comes first.
_TO_HSV = {cv2.COLOR_BGR2HSV: True, cv2.COLOR_RGB2HSV: False}
_FROM_HSV = {cv2.COLOR_HSV2BGR: True, cv2.COLOR_HSV2RGB: False}


def _can_write(source: Any, dst: Any) -> bool:
    """Whether OpenCV would write a result of the source's shape to a new array, or to `dst`."""
    if dst is None:
        return True
    fits = channels_of(dst) > 0 and dst.shape == source.shape and dst.flags.carray
    return fits and (dst is source or not np.may_share_memory(source, dst))


def _convert(src: Any, code: Any, dst: Any = None) -> Work | None:
    is_known = type(code) is int and (code in _TO_HSV or code in _FROM_HSV)
    if not (is_known and channels_of(src) == 3 and _can_write(src, dst)):
        return None
    # OpenCV does each row's end, which in a narrow image is most of the work.
    is_wide = code in _TO_HSV or src.shape[1] >= 2 * _WIDEST_REGISTER
    is_useful = is_wide and is_worthwhile(src.size // 3, 3)
    return partial(_converted, src, code, dst) if is_useful else None


def _converted(image: Any, code: int, target: Any) -> Any:
    image, (height, width) = np.ascontiguousarray(image), image.shape[:2]
    target = np.empty_like(image) if target is None else target
    places = image.ctypes.data, target.ctypes.data
    if code in _TO_HSV:
        compiled(pixels.to_hsv)(*places, height * width, _TO_HSV[code])
        return target
    done = width - width % _WIDEST_REGISTER
    compiled(pixels.from_hsv)(*places, height, width, done, _FROM_HSV[code])
    if done < width:
        target[:, done:] = CONVERT.original(image[:, done:], code)
    return target


def _convert_examples() -> Iterator[Call]:
    need(pixels.has_wide_registers(), "the processor has no AVX-512")
    image = noise(160, 255, 3)
    for code in (*_TO_HSV, *_FROM_HSV):
        yield (image, code), {}


def looked_up(image: Any, tables: Any, target: Any = None) -> Any:
    """`tables` are bytes, a row for each channel."""
    image, tables = np.ascontiguousarray(image), np.ascontiguousarray(tables)
    target = np.empty_like(image) if target is None else target
    places = image.ctypes.data, target.ctypes.data, image.size // len(tables), tables.ctypes.data
    compiled(pixels.look_up, channels=len(tables))(*places)
    return target


def _look_up(src: Any, lut: Any, dst: Any = None) -> Work | None:
    channels = channels_of(src)
    keeps_shape = channels in (3, 4) or (channels == 1 and src.ndim == 2)
    if not keeps_shape or type(lut) is not np.ndarray or lut.dtype != np.uint8:
        return None
    is_one = lut.shape in ((256,), (1, 256), (256, 1)) and pixels.has_table_instructions()
    is_each = channels > 1 and lut.shape in ((1, 256, channels), (256, 1, channels))
    if (
        (is_one or is_each)
        and _can_write(src, dst)
        and is_worthwhile(src.size // channels, channels)
    ):
        return partial(looked_up, src, lut.reshape(256, -1).T, dst)
    return None


def _look_up_examples() -> Iterator[Call]:
    yield (noise(129, 131, 3), noise(256, 1, 3)), {}


CONVERT = Replacement("cv2.cvtColor", _convert, _convert_examples, name="cv2.cvtColor with HSV")
LOOK_UP = Replacement("cv2.LUT", _look_up, _look_up_examples)
