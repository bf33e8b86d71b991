"""OpenCV's functions that stoker's kernels do more quickly, with the same bytes."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import cv2
import numpy as np

from stoker.adapters.base import PureCall
from stoker.adapters.cv2.kernels import linear, nearest, pixels
from stoker.adapters.cv2.kernels.compiler import compiled
from stoker.fallback import Fallback, need
from stoker.patching import pure_calls
from stoker.patching.replacements import Call, Replacement, Work

#: For fewer pixels, OpenCV has finished before a kernel has been called.
LEAST_PIXELS = 96 * 96
#: OpenCV gives each of its threads this many pixels, and more threads than these beat a kernel.
_PIXELS_A_THREAD, _FEW_THREADS = 1 << 16, 2
#: OpenCV rounds the pixels at a row's end in another way, if they don't fill a register.
_WIDEST_REGISTER = 64
#: Whether blue comes first.
_TO_HSV = {cv2.COLOR_BGR2HSV: True, cv2.COLOR_RGB2HSV: False}
_FROM_HSV = {cv2.COLOR_HSV2BGR: True, cv2.COLOR_HSV2RGB: False}
_MASK_DTYPES = tuple(map(np.dtype, (np.uint8, np.int32, np.float32)))
_COSTLY = (cv2.INTER_AREA, cv2.INTER_CUBIC, cv2.INTER_LANCZOS4)
_RESIZING = PureCall("cv2.resize", "data")


def channels_of(image: Any) -> int:
    """0 unless it is an array of bytes, of two or three dimensions and not empty."""
    if type(image) is not np.ndarray or image.dtype != np.uint8 or not image.size:
        return 0
    return image.shape[2] if image.ndim == 3 else int(image.ndim == 2)


def noise(*shape: int) -> Any:
    """For examples."""
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


def _is_worthwhile(count: int) -> bool:
    if count > _FEW_THREADS * _PIXELS_A_THREAD and cv2.getNumThreads() > _FEW_THREADS:
        raise Fallback("OpenCV's own threads are quicker for large images")
    return count >= LEAST_PIXELS


def _can_write(source: Any, dst: Any) -> bool:
    """Whether OpenCV would write a result of the source's shape to a new array, or to `dst`."""
    if dst is None:
        return True
    fits = channels_of(dst) and dst.shape == source.shape and dst.flags.carray
    return fits and (dst is source or not np.may_share_memory(source, dst))


def _resize(src: Any, dsize: Any, *, interpolation: Any = cv2.INTER_LINEAR) -> Work | None:
    if type(src) is not np.ndarray or not src.size or type(interpolation) is not int:
        return None
    if src.ndim not in (2, 3) or not _is_size(dsize):
        return None
    (width, height), shape = map(int, dsize), src.shape[:2]
    if interpolation == cv2.INTER_LINEAR and (channels := channels_of(src)) in (1, 3, 4):
        # OpenCV has a quick way to halve a size, and is as quick to shrink one channel further.
        most = linear.MOST_REDUCTION if channels > 1 else 2
        fits = shape != (2 * height, 2 * width) and shape[1] <= most * width
        kernel, size = linear, channels
    elif interpolation == cv2.INTER_NEAREST and src.ndim == 2 and src.dtype in _MASK_DTYPES:
        fits = shape[1] <= nearest.MOST_REDUCTION * width and pixels.has_table_instructions()
        kernel, size = nearest, src.itemsize
    else:
        return None
    is_useful = fits and shape != (height, width) and _is_worthwhile(height * width)
    return partial(_resized, kernel, src, height, width, size) if is_useful else None


def _resized(kernel: Any, image: Any, height: int, width: int, size: int) -> Any:
    """`kernel` is a module, and `size` is the bytes of a pixel."""
    if image.strides[1:] != (size, 1)[: image.ndim - 1]:
        image = np.ascontiguousarray(image)
    target = np.empty(
        (height, width, size) if size > image.itemsize else (height, width), image.dtype
    )
    scratch = np.empty(kernel.scratch_bytes(image.shape[1] * size, height, width), np.uint8)
    source = image.ctypes.data, image.strides[0], *image.shape[:2]
    resize = compiled(kernel.resize, channels=size)
    resize(*source, target.ctypes.data, height, width, scratch.ctypes.data)
    return target


def _is_size(size: Any) -> bool:
    return (
        type(size) in (tuple, list)
        and len(size) == 2
        and all(type(side) in (int, np.int64) and 0 < side < 2**15 for side in size)
    )


def _resize_examples() -> Iterator[Call]:
    yield (noise(61, 83, 3), (131, 101)), {}
    yield (noise(260, 170, 3)[3:, 5:], (97, 99)), {}
    yield (noise(61, 150).astype(np.float32), (100, 99)), {"interpolation": cv2.INTER_NEAREST}


def _resize_once(resize: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """The slow interpolations go through the cache, but not for a crop, which seldom comes back."""
    mode, image = kwargs.get("interpolation"), args[0] if args else None
    is_whole = type(image) is np.ndarray and image.flags.c_contiguous
    if is_whole and type(mode) is int and mode in _COSTLY and len(args) < 3 and "dst" not in kwargs:
        return pure_calls.serve(_RESIZING, resize, *args, **kwargs)
    return resize(*args, **kwargs)


def _convert(src: Any, code: Any, dst: Any = None) -> Work | None:
    is_known = type(code) is int and (code in _TO_HSV or code in _FROM_HSV)
    if is_known and channels_of(src) == 3 and _can_write(src, dst):
        return partial(_converted, src, code, dst) if _is_worthwhile(src.size // 3) else None
    return None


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
    if (is_one or is_each) and _can_write(src, dst) and _is_worthwhile(src.size // channels):
        return partial(looked_up, src, lut.reshape(256, -1).T, dst)
    return None


def _look_up_examples() -> Iterator[Call]:
    yield (noise(99, 101, 3), noise(256, 1, 3)), {}


RESIZE = Replacement("cv2.resize", _resize, _resize_examples, otherwise=_resize_once)
CONVERT = Replacement("cv2.cvtColor", _convert, _convert_examples, name="cv2.cvtColor with HSV")
LOOK_UP = Replacement("cv2.LUT", _look_up, _look_up_examples)
