"""Quicker `cv2.resize` and `cv2.warpAffine`, with the same bytes."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from types import ModuleType
from typing import Any

import cv2
import numpy as np

from stoker.adapters.base import PureCall
from stoker.adapters.cv2.arguments import channels_of, is_size, is_worthwhile, noise, options
from stoker.adapters.cv2.kernels import linear, nearest, pixels, warp
from stoker.adapters.cv2.kernels.compiler import compiled
from stoker.patching import pure_calls
from stoker.patching.replacements import Call, Replacement, Work

_MASK_DTYPES = tuple(map(np.dtype, (np.uint8, np.int32, np.float32)))
_LEVELS = frozenset(range(256))
#: In bytes. The kernel reads a copy, and is slower than OpenCV once that leaves the CPU's cache.
_LARGEST_WARPED = 2**22
#: The share of a warp's result that must come from the image. OpenCV only fills the rest.
_LEAST_COVERED = 0.7
#: In pixels, of the source or the result. A smaller image is resized sooner than it is looked up.
_LEAST_CACHED = 160 * 160
_COSTLY = (cv2.INTER_AREA, cv2.INTER_CUBIC, cv2.INTER_LANCZOS4)
_RESIZING = PureCall("cv2.resize", "data", options=options)


def _resize(src: Any, dsize: Any, *, interpolation: Any = cv2.INTER_LINEAR) -> Work | None:
    if type(src) is not np.ndarray or not src.size or type(interpolation) is not int:
        return None
    if src.ndim not in (2, 3) or not is_size(dsize):
        return None
    (width, height), shape = map(int, dsize), src.shape[:2]
    kernel: ModuleType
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
    is_useful = fits and shape != (height, width) and is_worthwhile(height * width, size)
    return partial(_resized, kernel, src, height, width, size) if is_useful else None


def _resized(kernel: ModuleType, image: Any, height: int, width: int, size: int) -> Any:
    """`size` is the bytes of a pixel."""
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


def _resize_examples() -> Iterator[Call]:
    yield (noise(61, 83, 3), (151, 131)), {}
    yield (noise(260, 170, 3)[3:, 5:], (129, 131)), {}
    yield (noise(61, 150).astype(np.float32), (120, 109)), {"interpolation": cv2.INTER_NEAREST}


def _resize_once(resize: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """The slow interpolations go through the cache, but not for a crop, which seldom comes back."""
    mode = kwargs.get("interpolation")
    is_costly = type(mode) is int and mode in _COSTLY and 0 < len(args) < 3 and "dst" not in kwargs
    if is_costly and _is_worth_caching(args[0], args[1] if args[1:] else kwargs.get("dsize")):
        return pure_calls.serve(_RESIZING, resize, *args, **kwargs)
    return resize(*args, **kwargs)


def _is_worth_caching(image: Any, size: Any) -> bool:
    if type(image) is not np.ndarray or not image.flags.c_contiguous:
        return False
    is_large = math.prod(image.shape[:2]) >= _LEAST_CACHED
    return is_large or (is_size(size) and size[0] * size[1] >= _LEAST_CACHED)


def _warp(
    src: Any,
    M: Any,
    dsize: Any,
    *,
    flags: Any = cv2.INTER_LINEAR,
    borderMode: Any = cv2.BORDER_CONSTANT,
    borderValue: Any = 0,
) -> Work | None:
    is_usual = type(flags) is type(borderMode) is int and flags == cv2.INTER_LINEAR
    if not is_usual or borderMode != cv2.BORDER_CONSTANT or channels_of(src) != 3:
        return None
    if not (is_size(dsize) and cv2.ipp.useIPP()):  # The kernel rounds as IPP does.
        return None
    # The source is copied, which a small part of a large image would not pay for.
    count = dsize[0] * dsize[1]
    fits = src.size <= min(6 * count, _LARGEST_WARPED) and min(src.shape[:2]) > 1
    if not (fits and is_worthwhile(count, 3) and _is_turned(M) and _is_colour(borderValue)):
        return None
    is_useful = _covered(M, src.shape, dsize) >= _LEAST_COVERED * count
    return partial(_warped, src, M, dsize, borderValue) if is_useful else None


def _covered(matrix: Any, shape: tuple[int, ...], size: Any) -> float:
    """About how many of the result's pixels come from the image, were it only scaled and moved."""
    (a, b, x), (c, d, y) = matrix.tolist()
    scale, half_height, half_width = math.sqrt(abs(a * d - b * c)), shape[0] / 2, shape[1] / 2
    across, down = a * half_width + b * half_height + x, c * half_width + d * half_height + y
    width = min(across + scale * half_width, size[0]) - max(across - scale * half_width, 0)
    height = min(down + scale * half_height, size[1]) - max(down - scale * half_height, 0)
    return max(width, 0) * max(height, 0)


def _is_turned(matrix: Any) -> bool:
    """Whether it is an ordinary matrix that rotates or shears. OpenCV is quick with the others."""
    if type(matrix) is not np.ndarray or matrix.shape != (2, 3) or matrix.dtype.char not in "fd":
        return False
    (a, b, x), (c, d, y) = matrix.tolist()
    is_ordinary = abs(a * d - b * c) > 1e-3 and sum(map(abs, (a, b, c, d, x, y))) < 1e6
    return is_ordinary and abs(b) + abs(c) > 1e-6 < abs(a) + abs(d)


def _is_colour(value: Any) -> bool:
    parts = value if type(value) in (tuple, list) else [value]
    return 0 < len(parts) <= 4 and all(type(p) in (int, float) and p in _LEVELS for p in parts)


def _warped(image: Any, matrix: Any, size: Any, colour: Any) -> Any:
    width, height = map(int, size)
    sides = warp.PADDING, warp.PADDING, warp.PADDING, warp.PADDING
    padded = cv2.copyMakeBorder(image, *sides, cv2.BORDER_CONSTANT, value=colour)
    inverse = cv2.invertAffineTransform(matrix.astype(np.float64))
    target = np.empty((height, width, 3), np.uint8)
    scratch = np.empty(warp.scratch_bytes(width), np.uint8)
    source = padded.ctypes.data, *image.shape[:2], inverse.ctypes.data
    compiled(warp.warp)(*source, target.ctypes.data, height, width, scratch.ctypes.data)
    return target


def _warp_examples() -> Iterator[Call]:
    """Another way of rounding shows in about one byte of 3,000."""
    matrix = cv2.getRotationMatrix2D((120, 110), 17.3, 0.93)
    yield (noise(250, 260, 3), matrix, (255, 240)), {"borderValue": (9, 114, 250)}


RESIZE = Replacement("cv2.resize", _resize, _resize_examples, otherwise=_resize_once)
WARP = Replacement("cv2.warpAffine", _warp, _warp_examples)
