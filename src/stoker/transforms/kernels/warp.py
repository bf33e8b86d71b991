"""Affine warps that pick, and weigh, the same pixels as Pillow's."""

import math
from typing import Any, NamedTuple

from stoker.transforms.kernels.arguments import unpack
from stoker.transforms.kernels.native import bytes_at, helper, int32s_at, memset
from stoker.transforms.kernels.picture import WORK, kernel, replace, scratch

#: Pillow steps through an image in 16.16 fixed point, while every place is nearer than this.
FIXED_LIMIT = 32768


class WarpArgs(NamedTuple):
    """Pixel (x, y) comes from `(xx * x + xy * y + x0, yx * x + yy * y + y0)`."""

    xx: float
    xy: float
    x0: float
    yx: float
    yy: float
    y0: float
    fill: tuple[int, int, int]
    #: 1 if `warp_smooth` is bicubic, not bilinear. As a bool it made the kernel 8% slower.
    cubic: float


@helper
def _fixed(value: float) -> int:
    return math.floor(value * 65536.0 + 0.5)


@helper
def _blank(picture: Any, fill: Any) -> int:
    target = replace(picture, picture.height, picture.width, picture.channels)
    for channel in range(picture.channels):
        memset(target + channel * picture.plane, fill[channel], picture.plane)
    return target


@kernel
def warp_nearest(picture: Any, words: Any) -> None:
    m = unpack(WarpArgs, words)
    source, height, width = bytes_at(picture.address), picture.height, picture.width
    target, size = bytes_at(_blank(picture, m.fill)), picture.plane
    places = int32s_at(scratch(picture, WORK, 4 * width))
    x_start, y_start = (
        _fixed(m.x0 + m.xx * 0.5 + m.xy * 0.5),
        _fixed(m.y0 + m.yx * 0.5 + m.yy * 0.5),
    )
    x_step, y_step, exact_y = _fixed(m.xx), _fixed(m.yx), m.y0 + m.yy * 0.5
    for y in range(height):
        if m.xy == 0 and m.yx == 0:  # Pillow adds up doubles for a mere scaling.
            exact_x, row = m.x0 + m.xx * 0.5, int(exact_y) if 0 <= exact_y < height else -1
            for x in range(width):
                places[x] = row * width + int(exact_x) if 0 <= exact_x < width else -1
                exact_x += m.xx
            exact_y += m.yy
        else:
            for x in range(width):
                column, row = x_start + x * x_step >> 16, y_start + x * y_step >> 16
                inside = (column >= 0) & (column < width) & (row >= 0) & (row < height)
                places[x] = row * width + column if inside else -1
            x_start += _fixed(m.xy)
            y_start += _fixed(m.yy)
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
def warp_smooth(picture: Any, words: Any) -> None:
    m = unpack(WarpArgs, words)
    source, height, width = picture.address, picture.height, picture.width
    target, size, cubic = bytes_at(_blank(picture, m.fill)), picture.plane, m.cubic
    for y in range(height):
        for x in range(width):
            across = m.xx * (x + 0.5) + m.xy * (y + 0.5) + m.x0
            down = m.yx * (x + 0.5) + m.yy * (y + 0.5) + m.y0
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
