"""A quicker `cv2.medianBlur`, for the windows that OpenCV does one pixel at a time."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import cv2
import numpy as np

from stoker.adapters.cv2.arguments import channels_of, noise
from stoker.adapters.cv2.kernels import median
from stoker.adapters.cv2.kernels.compiler import compiled
from stoker.adapters.cv2.kernels.rows import SLACK
from stoker.patching.replacements import Call, Replacement, Work

_SIDES = range(7, median.LARGEST_SIDE + 1, 2)
#: For fewer, OpenCV is as quick.
_LEAST_PIXELS = 96 * 96


def _median(src: Any, ksize: Any) -> Work | None:
    if (
        type(ksize) is not int
        or ksize not in _SIDES
        or (channels := channels_of(src)) not in (1, 3)
    ):
        return None
    is_large = src.shape[1] * channels >= SLACK and src.size >= _LEAST_PIXELS * channels
    return partial(_filtered, src, ksize, channels) if is_large else None


def _filtered(image: Any, side: int, channels: int) -> Any:
    half, (height, width) = side // 2, image.shape[:2]
    # The kernel reads into one more row.
    padded = cv2.copyMakeBorder(image, half, half + 1, half, half, cv2.BORDER_REPLICATE)
    target = np.empty((height, width, *padded.shape[2:]), np.uint8)
    spare = np.empty(width * channels + SLACK, np.uint8)
    source = padded.ctypes.data, padded.strides[0], channels
    places = target.ctypes.data, height, width * channels, spare.ctypes.data
    compiled(median.median, side=side)(*source, *places)
    return target


def _examples() -> Iterator[Call]:
    yield (noise(96, 97, 3), 7), {}


MEDIAN = Replacement("cv2.medianBlur", _median, _examples)
