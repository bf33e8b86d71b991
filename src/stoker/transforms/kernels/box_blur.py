"""Pillow's Gaussian blur: three box blurs along each axis, each rounded to bytes.

The box has a whole radius and a fraction, by which the next pixel on each side is weighed. See
Gwosdek and others, "Theoretical foundations of Gaussian convolution by extended box filtering".
"""

import math
from typing import Any, NamedTuple

from stoker.transforms.kernels.arguments import unpack
from stoker.transforms.kernels.native import bytes_at, float32, helper, memmove
from stoker.transforms.kernels.picture import SLACK, WORK, kernel, replace, scratch
from stoker.transforms.kernels.vectors import LANES, load_bytes, store_bytes

PASSES = 3
#: Weights are fixed-point numbers with this many bits after the point.
BITS = 24


class BoxBlurArgs(NamedTuple):
    sigma: float


@helper
def _box(sigma: float) -> Any:
    """The whole radius, the weight of a pixel inside it, and that of the next. All in float32."""
    one, two = float32(1), float32(2)
    variance = float32(sigma) * float32(sigma) / float32(PASSES)
    whole = float32(math.floor((float32(math.sqrt(12.0 * variance + 1.0)) - 1.0) / 2.0))
    above = (two * whole + one) * (whole * (whole + one) - float32(3) * variance)
    radius = whole + above / (float32(6) * (variance - (whole + one) * (whole + one)))
    inner = int(float32(1 << BITS) / (radius * two + one))
    return int(radius), inner, (((1 << BITS) - (2 * int(radius) + 1) * inner) & 0xFFFFFFFF) // 2


@helper
def _blur(source: int, target: int, count: int, stride: int, box: Any) -> None:
    radius, inner, outer = box
    reach = (radius + 1) * stride
    for at in range(source, source + count, LANES):
        total = load_bytes(at)
        for tap in range(1, radius + 1):
            total = total + load_bytes(at - tap * stride) + load_bytes(at + tap * stride)
        mixed = total * inner + (load_bytes(at - reach) + load_bytes(at + reach)) * outer
        store_bytes(target + at - source, (mixed + (1 << BITS - 1) >> BITS) & 255)


@kernel
def box_blur(picture: Any, words: Any) -> None:
    box = _box(unpack(BoxBlurArgs, words).sigma)
    source, height, width, margin = picture.address, picture.height, picture.width, box[0] + 1
    row = width + 2 * margin
    size = (height + 2 * margin) * row + SLACK
    first = scratch(picture, WORK, 2 * size) + margin * row + margin
    second, target = first + size, replace(picture, height, width, picture.channels)
    for _ in range(picture.channels):
        for y in range(height):
            memmove(first + y * row, source + y * width, width)
        for number in range(2 * PASSES):
            if number < PASSES:
                for y in range(height):
                    line = bytes_at(first + y * row)
                    for x in range(1, margin + 1):
                        line[-x], line[width - 1 + x] = line[0], line[width - 1]
            else:
                last = first + (height - 1) * row
                for y in range(1, margin + 1):
                    memmove(first - y * row, first, width)
                    memmove(last + y * row, last, width)
            _blur(first, second, height * row, 1 if number < PASSES else row, box)
            first, second = second, first
        for y in range(height):
            memmove(target + y * width, first + y * row, width)
        source += height * width
        target += height * width
