"""Antialiased resizing, with the arithmetic and the bytes of Pillow, or of torch on uint8.

Mixing whole rows suits vectors, and mixing neighbours in a row does not. So for the horizontal pass
a band of rows is transposed, mixed, and transposed back.
"""

import math
from typing import Any, NamedTuple

from stoker.transforms.kernels.arguments import unpack
from stoker.transforms.kernels.native import doubles_at, helper, int32s_at
from stoker.transforms.kernels.picture import WORK, kernel, replace, scratch
from stoker.transforms.kernels.vectors import (
    LANES,
    TILE,
    ints,
    load_bytes,
    store_bytes,
    transpose_tile,
)
from stoker.transforms.operations import Filter

#: Weights are fixed-point numbers with this many bits after the point.
BITS = 22


class ResizeArgs(NamedTuple):
    height: int
    width: int
    #: A `Filter`, whose value is its radius.
    filter: int
    #: Whether weights are rounded as torch's, not as Pillow's.
    as_torch: bool


class TransposeArgs(NamedTuple):
    unused: int


@kernel
def resize(picture: Any, words: Any) -> None:
    args = unpack(ResizeArgs, words)
    source, row, plane = picture.address, picture.row, picture.plane
    height, width = picture.height, picture.width
    new_height, new_width, radius = args.height, args.width, args.filter
    x_taps, y_taps = _taps(width, new_width, radius), _taps(height, new_height, radius)
    rounded_width = (new_width + LANES - 1) & -LANES
    lanes = LANES + 0  # Numba compiles a helper again for each literal that it is given.

    # The work buffer holds, in order: the transposed band, the mixed band, the plane between the
    # two passes, both tables of weights, and one table's weights as doubles.
    at_mixed = (width + TILE) * LANES
    at_middle = at_mixed + rounded_width * LANES
    at_x_table = at_middle + (height + LANES) * rounded_width
    at_y_table = at_x_table + new_width * (x_taps + 1) * 8
    at_doubles = at_y_table + new_height * (y_taps + 1) * 8
    work = scratch(picture, WORK, at_doubles + max(new_width * x_taps, new_height * y_taps) * 8)
    _weigh(width, new_width, radius, x_taps, args.as_torch, work + at_x_table, work + at_doubles)
    _weigh(height, new_height, radius, y_taps, args.as_torch, work + at_y_table, work + at_doubles)

    target = replace(picture, new_height, new_width, picture.channels)
    for _ in range(picture.channels):
        middle, middle_row = source, row
        if new_width != width:
            middle, middle_row = work + at_middle, rounded_width
            for top in range(0, height, LANES):
                _transpose(source + top * row, row, min(LANES, height - top), width, work, lanes)
                _mix(work, lanes, work + at_x_table, x_taps, new_width, lanes, work + at_mixed)
                _transpose(
                    work + at_mixed, lanes, new_width, lanes, middle + top * middle_row, middle_row
                )
        _mix(middle, middle_row, work + at_y_table, y_taps, new_height, new_width, target)
        source += plane
        target += new_height * new_width


@kernel
def transpose(picture: Any, words: Any) -> None:
    source, height, width = picture.address, picture.height, picture.width
    target = replace(picture, width + TILE, height + TILE, picture.channels)
    for channel in range(picture.channels):
        plane, turned = source + channel * height * width, target + channel * picture.plane
        _transpose(plane, width, height, width, turned, picture.row)
    picture.height, picture.width = width, height


@helper
def _taps(size: int, new_size: int, radius: int) -> int:
    """The most inputs that one output can be mixed from."""
    return min(size, max(1, math.ceil(2 * radius * max(1.0, size / new_size) + 1e-9)))


@helper
def _filter(radius: int, x: float) -> float:
    if x >= radius:
        return 0.0
    if radius == Filter.BILINEAR:
        return 1 - x
    if radius == Filter.BICUBIC:
        return (1.5 * x - 2.5) * x * x + 1 if x < 1 else (((x - 5) * x + 8) * x - 4) / -2
    near, far = x * math.pi, x / 3 * math.pi
    return math.sin(near) / near * (math.sin(far) / far) if x else 1.0


@helper
def _weigh(
    size: int, new_size: int, radius: int, taps: int, as_torch: bool, table: int, spare: int
) -> None:
    """For each output, write the number of its first input and then `taps` weights."""
    scale = size / new_size
    stretch = max(1.0, scale)
    support, shrink = radius * stretch, 1 / stretch
    entries, weights, nearest, largest = int32s_at(table), doubles_at(spare), scale / 2, 0.0
    for output in range(new_size):
        if radius == Filter.NEAREST:
            # Pillow adds the step up rather than multiplying, and so rounds in its own way.
            entries[2 * output], weights[output] = min(int(nearest), size - 1), 1.0
            nearest += scale
            continue
        centre = (output + 0.5) * scale
        first = min(max(0, int(centre - support + 0.5)), size - taps)
        entries[output * (taps + 1)], total, start = first, 0.0, output * taps
        for tap in range(taps):
            weights[start + tap] = _filter(radius, abs((first + tap - centre + 0.5) * shrink))
            total += weights[start + tap]
        for tap in range(taps):
            weights[start + tap] /= total
            largest = max(largest, weights[start + tap])
    bits = BITS
    while as_torch and int(largest * (1 << bits) + 0.5) >= 2**15:  # torch's weights are int16.
        bits -= 1
    for output in range(new_size):
        for tap in range(taps):
            weight = weights[output * taps + tap]
            rounded = int(weight * (1 << bits) + math.copysign(0.5, weight))
            entries[output * (taps + 1) + 1 + tap] = rounded << BITS - bits


@helper
def _transpose(
    source: int, row: int, height: int, width: int, target: int, target_row: int
) -> None:
    for y in range(0, height, TILE):
        for x in range(0, width, TILE):
            at = source + y * row + x
            transpose_tile(at, row, height - y - 1, target + x * target_row + y, target_row)


@helper
def _mix(source: int, row: int, table: int, taps: int, height: int, width: int, to: int) -> None:
    """Write `height` rows of `width` bytes, each a weighted sum of the source's rows."""
    for y in range(height):
        entry = int32s_at(table + y * (taps + 1) * 4)
        first = source + entry[0] * row
        for x in range(0, width, LANES):
            total = ints(1 << (BITS - 1))
            for tap in range(taps):
                total = total + load_bytes(first + tap * row + x) * entry[tap + 1]
            store_bytes(to + y * width + x, total >> BITS)
