"""Affine warps that pick, and weigh, the same pixels as Pillow's.

Arguments: the six numbers that map an output's place to its input's, and three fill values.
"""

import math
from typing import Any

from stoker.transforms.kernels.native import bytes_at, helper, int32s_at, memset
from stoker.transforms.kernels.picture import WORK, kernel, replace, scratch

#: Pillow steps through an image in 16.16 fixed point, while every place is nearer than this.
FIXED_LIMIT = 32768


@helper
def _fixed(value: float) -> int:
    return math.floor(value * 65536.0 + 0.5)


@helper
def _blank(picture: Any, arguments: Any) -> int:
    target = replace(picture, picture.height, picture.width, picture.channels)
    for channel in range(picture.channels):
        memset(target + channel * picture.plane, int(arguments[6 + channel]), picture.plane)
    return target


@kernel
def warp_nearest(picture: Any, m: Any) -> None:
    source, height, width = bytes_at(picture.address), picture.height, picture.width
    target, size = bytes_at(_blank(picture, m)), picture.plane
    places = int32s_at(scratch(picture, WORK, 4 * width))
    x_start, y_start = (
        _fixed(m[2] + m[0] * 0.5 + m[1] * 0.5),
        _fixed(m[5] + m[3] * 0.5 + m[4] * 0.5),
    )
    x_step, y_step, exact_y = _fixed(m[0]), _fixed(m[3]), m[5] + m[4] * 0.5
    for y in range(height):
        if m[1] == 0 and m[3] == 0:  # Pillow adds up doubles for a mere scaling.
            exact_x, row = m[2] + m[0] * 0.5, int(exact_y) if 0 <= exact_y < height else -1
            for x in range(width):
                places[x] = row * width + int(exact_x) if 0 <= exact_x < width else -1
                exact_x += m[0]
            exact_y += m[4]
        else:
            for x in range(width):
                column, row = x_start + x * x_step >> 16, y_start + x * y_step >> 16
                inside = (column >= 0) & (column < width) & (row >= 0) & (row < height)
                places[x] = row * width + column if inside else -1
            x_start += _fixed(m[1])
            y_start += _fixed(m[4])
        for x in range(width):
            place, at = places[x], y * width + x
            if place >= 0:
                target[at] = source[place]
                if picture.channels == 3:
                    target[at + size] = source[place + size]
                    target[at + 2 * size] = source[place + 2 * size]


@helper
def _cubic(first: float, second: float, third: float, fourth: float, part: float) -> float:
    square = 2 * (first - second) + third - fourth
    cube = second - first - third + fourth
    return second + part * (third - first + part * (square + part * cube))


@helper
def _along(line: Any, width: int, column: int, part: float, cubic: float) -> float:
    second, third = 1.0 * line[max(column, 0)], 1.0 * line[min(column + 1, width - 1)]
    if not cubic:
        return second + (third - second) * part
    first, fourth = 1.0 * line[max(column - 1, 0)], 1.0 * line[min(column + 2, width - 1)]
    return _cubic(first, second, third, fourth, part)


@kernel
def warp_smooth(picture: Any, m: Any) -> None:
    """A tenth argument says whether it is bicubic, not bilinear."""
    source, height, width = picture.address, picture.height, picture.width
    target, size, cubic = bytes_at(_blank(picture, m)), picture.plane, m[9]
    for y in range(height):
        for x in range(width):
            across = m[0] * (x + 0.5) + m[1] * (y + 0.5) + m[2]
            down = m[3] * (x + 0.5) + m[4] * (y + 0.5) + m[5]
            if not (0 <= across < width and 0 <= down < height):
                continue
            column, row = math.floor(across - 0.5), math.floor(down - 0.5)
            dx, dy = across - 0.5 - column, down - 0.5 - row
            for channel in range(picture.channels):
                plane = source + channel * size
                above, below = plane + max(row, 0) * width, plane + min(row + 1, height - 1) * width
                second = _along(bytes_at(above), width, column, dx, cubic)
                third = _along(bytes_at(below), width, column, dx, cubic)
                value = second + (third - second) * dy
                if cubic:
                    above = plane + max(row - 1, 0) * width
                    below = plane + min(row + 2, height - 1) * width
                    first = _along(bytes_at(above), width, column, dx, cubic)
                    fourth = _along(bytes_at(below), width, column, dx, cubic)
                    value = max(0.0, min(_cubic(first, second, third, fourth, dy), 255.0))
                target[channel * size + y * width + x] = int(value)
