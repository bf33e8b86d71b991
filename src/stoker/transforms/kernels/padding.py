"""Padding."""

from typing import Any

from stoker.transforms.kernels.native import bytes_at, helper, memset
from stoker.transforms.kernels.picture import kernel, replace
from stoker.transforms.kernels.vectors import LANES, copy_bytes, ints, store_bytes

PADDING_MODES = ("constant", "edge", "reflect", "symmetric")
CONSTANT, EDGE, REFLECT, SYMMETRIC = range(4)


@kernel
def pad(picture: Any, arguments: Any) -> None:
    """Arguments: left, top, right, bottom, mode, and three fill values."""
    source, height, width = picture.address, picture.height, picture.width
    left, top, mode = int(arguments[0]), int(arguments[1]), int(arguments[4])
    new_height, new_width = height + top + int(arguments[3]), width + left + int(arguments[2])
    target = replace(picture, new_height, new_width, picture.channels)
    for channel in range(picture.channels):
        fill = ints(arguments[5 + channel])
        if mode == CONSTANT:
            memset(target, int(arguments[5 + channel]), new_height * new_width)
        for y in range(-top, new_height - top):
            if mode != CONSTANT or 0 <= y < height:
                line = source + (channel * height + _folded(y, height, mode)) * width
                for x in range(0, width, LANES):
                    copy_bytes(line + x, 1, target + left + x)
                if mode == CONSTANT:  # Mend what the last vector ran over.
                    store_bytes(target + left + width, fill)
                else:
                    _fill_sides(bytes_at(target + left), width, left, new_width - left, mode)
            target += new_width


@helper
def _fill_sides(line: Any, width: int, left: int, end: int, mode: int) -> None:
    x = -left if left else width
    while x < end:
        line[x] = line[_folded(x, width, mode)]
        x = width if x == -1 else x + 1


@helper
def _folded(place: int, size: int, mode: int) -> int:
    """The place inside that stands for one outside, less than a whole image away."""
    if 0 <= place < size:
        return place
    if mode == EDGE:
        return 0 if place < 0 else size - 1
    repeated = 1 if mode == SYMMETRIC else 0
    return -place - repeated if place < 0 else 2 * size - 2 + repeated - place
