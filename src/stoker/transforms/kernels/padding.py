"""Padding."""

from typing import Any, NamedTuple

from stoker.transforms.kernels.arguments import unpack
from stoker.transforms.kernels.native import bytes_at, helper, memset
from stoker.transforms.kernels.picture import kernel, replace
from stoker.transforms.kernels.vectors import LANES, copy_bytes, ints, store_bytes
from stoker.transforms.operations import PaddingMode


class PadArgs(NamedTuple):
    left: int
    top: int
    right: int
    bottom: int
    mode: int
    fill: tuple[int, int, int]


@kernel
def pad(picture: Any, words: Any) -> None:
    args = unpack(PadArgs, words)
    source, height, width = picture.address, picture.height, picture.width
    left, top, mode = args.left, args.top, args.mode
    new_height, new_width = height + top + args.bottom, width + left + args.right
    target = replace(picture, new_height, new_width, picture.channels)
    for channel in range(picture.channels):
        fill = ints(args.fill[channel])
        if mode == PaddingMode.CONSTANT:
            memset(target, args.fill[channel], new_height * new_width)
        for y in range(-top, new_height - top):
            if mode != PaddingMode.CONSTANT or 0 <= y < height:
                line = source + (channel * height + _folded(y, height, mode)) * width
                for x in range(0, width, LANES):
                    copy_bytes(line + x, 1, target + left + x)
                if mode == PaddingMode.CONSTANT:  # Restore what the last vector overwrote.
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
    """The index to copy from, for one that is less than `size` outside the image."""
    if 0 <= place < size:
        return place
    if mode == PaddingMode.EDGE:
        return 0 if place < 0 else size - 1
    repeated = 1 if mode == PaddingMode.SYMMETRIC else 0
    return -place - repeated if place < 0 else 2 * size - 2 + repeated - place
