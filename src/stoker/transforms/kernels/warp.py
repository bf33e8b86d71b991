"""Affine warps that pick, and weigh, the same pixels as Pillow's."""

import math
from typing import Any, NamedTuple

import numpy as np

from stoker.transforms.kernels.arguments import unpack
from stoker.transforms.kernels.native import (
    bytes_at,
    doubles_at,
    helper,
    int32,
    int32s_at,
    memmove,
    memset,
)
from stoker.transforms.kernels.picture import WORK, kernel, replace, scratch
from stoker.transforms.kernels.vectors import (
    LANES,
    doubles,
    gather,
    ints,
    load_doubles,
    load_ints,
    store_bytes,
)

#: Pillow steps through an image in 16.16 fixed point, while every place is nearer than this.
FIXED_LIMIT = 32768
#: How far a bicubic filter reaches past an edge.
MARGIN = 2


class WarpArgs(NamedTuple):
    """Pixel (x, y) comes from `(xx * x + xy * y + x0, yx * x + yy * y + y0)`."""

    xx: float
    xy: float
    x0: float
    yx: float
    yy: float
    y0: float
    fill: tuple[int, int, int]
    #: Whether `warp_smooth` is bicubic, not bilinear.
    cubic: bool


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
def _cubic(first: Any, second: Any, third: Any, fourth: Any, part: Any) -> Any:
    square = (first - second) * 2 + third - fourth
    cube = second - first - third + fourth
    return second + part * (third - first + part * (square + part * cube))


@helper
def _along(line: int, places: Any, part: Any, taps: int) -> Any:
    """Mix the pixels of a row around each place, which is one before the pixel on its left."""
    word = gather(line, places)
    second = doubles(word >> 8 & 255)
    if taps == 1:
        return second
    third = doubles(word >> 16 & 255)
    if taps == 2:
        return second + (third - second) * part
    return _cubic(doubles(word & 255), second, third, doubles(word >> 24 & 255), part)


@helper
def _with_margin(source: int, height: int, width: int, target: int) -> None:
    """Copy a plane, and repeat its edges, so that no tap needs a test."""
    for y in range(height + 2 * MARGIN):
        line = source + min(max(y - MARGIN, 0), height - 1) * width
        out = target + y * (width + 2 * MARGIN)
        memmove(out + MARGIN, line, width)
        for x in range(MARGIN):
            bytes_at(out)[x] = bytes_at(line)[0]
            bytes_at(out)[MARGIN + width + x] = bytes_at(line)[width - 1]


@helper
def _source_of(m: WarpArgs, x: int, y: int) -> Any:
    return m.xx * (x + 0.5) + m.xy * (y + 0.5) + m.x0, m.yx * (x + 0.5) + m.yy * (y + 0.5) + m.y0


@helper
def _is_inside(m: WarpArgs, x: int, y: int, height: int, width: int) -> bool:
    across, down = _source_of(m, x, y)
    return 0 <= across < width and 0 <= down < height


@kernel
def warp_smooth(picture: Any, words: Any) -> None:
    m = unpack(WarpArgs, words)
    source, height, width = picture.address, picture.height, picture.width
    target, size, taps = _blank(picture, m.fill), picture.plane, 4 if m.cubic else 2
    # Along an axis that moves by whole pixels, as in a shear, only one tap has any weight.
    x_taps = 1 if m.xx == 1 and m.xy == 0 and m.x0 == math.floor(m.x0) else taps
    y_taps = 1 if m.yy == 1 and m.yx == 0 and m.y0 == math.floor(m.y0) else taps
    row, span = width + 2 * MARGIN, width + LANES
    plane = row * (height + 2 * MARGIN)
    at_dx = scratch(picture, WORK, 21 * span + picture.channels * plane)
    at_dy, at_places, line, planes = (
        at_dx + 8 * span,
        at_dx + 16 * span,
        at_dx + 20 * span,
        at_dx + 21 * span,
    )
    for channel in range(picture.channels):
        _with_margin(source + channel * size, height, width, planes + channel * plane)
    memset(at_dx, 0, 20 * span)
    for y in range(height):
        first, end = 0, width  # The pixels that come from inside the image lie side by side.
        while first < end and not _is_inside(m, first, y, height, width):
            first += 1
        while first < end and not _is_inside(m, end - 1, y, height, width):
            end -= 1
        for x in range(end - first):
            across, down = _source_of(m, first + x, y)
            left, top = np.floor(across - 0.5), np.floor(down - 0.5)
            doubles_at(at_dx)[x], doubles_at(at_dy)[x] = across - 0.5 - left, down - 0.5 - top
            int32s_at(at_places)[x] = int32((top + MARGIN) * row + left + (MARGIN - 1))
        for channel in range(picture.channels):
            start = planes + channel * plane
            for x in range(0, end - first, LANES):
                places, dx = load_ints(at_places + 4 * x), load_doubles(at_dx + 8 * x)
                value = _along(start, places, dx, x_taps)
                if y_taps > 1:
                    dy, below = load_doubles(at_dy + 8 * x), _along(start + row, places, dx, x_taps)
                    if y_taps == 2:
                        value = value + (below - value) * dy
                    else:
                        above = _along(start - row, places, dx, x_taps)
                        lowest = _along(start + 2 * row, places, dx, x_taps)
                        value = _cubic(above, value, below, lowest, dy)
                store_bytes(line + x, ints(value))
            memmove(target + channel * size + y * width + first, line, end - first)
