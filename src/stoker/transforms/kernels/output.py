"""The last kernels: they write a picture into its place in the batch."""

from typing import Any, NamedTuple

from stoker.transforms.kernels.arguments import unpack
from stoker.transforms.kernels.native import bytes_at, floats_at, memmove
from stoker.transforms.kernels.picture import WORK, kernel, scratch
from stoker.transforms.kernels.vectors import LANES, floats, load_bytes, store_floats


class WriteFloatsArgs(NamedTuple):
    divisor: float
    factor: float
    mean: tuple[float, float, float]
    deviation: tuple[float, float, float]


class EraseArgs(NamedTuple):
    top: int
    left: int
    height: int
    width: int
    value: tuple[float, float, float]


@kernel
def write_bytes(picture: Any, words: Any) -> None:
    memmove(picture.out, picture.address, picture.channels * picture.plane)


@kernel
def write_pixels(picture: Any, words: Any) -> None:
    """Interleaved, as Pillow and NumPy have them."""
    source, target, size = bytes_at(picture.address), bytes_at(picture.out), picture.plane
    if picture.channels == 1:
        memmove(picture.out, picture.address, size)
        return
    for at in range(size):
        red, green, blue = source[at], source[size + at], source[2 * size + at]
        target[3 * at], target[3 * at + 1], target[3 * at + 2] = red, green, blue


@kernel
def write_floats(picture: Any, words: Any) -> None:
    """Rounds after each step, as torch does: `(mask * 255).long()` depends on the last bit."""
    args = unpack(WriteFloatsArgs, words)
    size, divisor, factor = picture.plane, args.divisor, args.factor
    for channel in range(picture.channels):
        source, target = picture.address + channel * size, picture.out + channel * size * 4
        mean, deviation = args.mean[channel], args.deviation[channel]
        for at in range(0, size, LANES):
            values = (floats(load_bytes(source + at)) / divisor * factor - mean) / deviation
            if at + LANES <= size:
                store_floats(target + at * 4, values)
            else:  # The batch has no slack.
                spare = scratch(picture, WORK, LANES * 4)
                store_floats(spare, values)
                memmove(target + at * 4, spare, (size - at) * 4)


@kernel
def erase_floats(picture: Any, words: Any) -> None:
    args = unpack(EraseArgs, words)
    top, left = args.top, args.left
    for channel in range(picture.channels):
        value = args.value[channel]
        for y in range(top, top + args.height):
            line = floats_at(picture.out + 4 * (channel * picture.plane + y * picture.width + left))
            for x in range(args.width):
                line[x] = value
