"""The last kernels: they write a picture into its place in the batch."""

from typing import Any

from stoker.transforms.kernels.native import bytes_at, floats_at, memmove
from stoker.transforms.kernels.picture import WORK, kernel, scratch
from stoker.transforms.kernels.vectors import LANES, floats, load_bytes, store_floats


@kernel
def write_bytes(picture: Any, arguments: Any) -> None:
    memmove(picture.out, picture.address, picture.channels * picture.plane)


@kernel
def write_pixels(picture: Any, arguments: Any) -> None:
    """Interleaved, as Pillow and NumPy have them."""
    source, target, size = bytes_at(picture.address), bytes_at(picture.out), picture.plane
    if picture.channels == 1:
        memmove(picture.out, picture.address, size)
        return
    for at in range(size):
        red, green, blue = source[at], source[size + at], source[2 * size + at]
        target[3 * at], target[3 * at + 1], target[3 * at + 2] = red, green, blue


@kernel
def write_floats(picture: Any, arguments: Any) -> None:
    """Arguments: divisor, factor, three means and three deviations.

    It rounds where torchvision does, as code such as `(mask * 255).long()` depends on the last bit.
    """
    size, divisor, factor = picture.plane, arguments[0], arguments[1]
    for channel in range(picture.channels):
        source, target = picture.address + channel * size, picture.out + channel * size * 4
        mean, deviation = arguments[2 + channel], arguments[5 + channel]
        for at in range(0, size, LANES):
            values = (floats(load_bytes(source + at)) / divisor * factor - mean) / deviation
            if at + LANES <= size:
                store_floats(target + at * 4, values)
            else:  # The batch has no slack.
                spare = scratch(picture, WORK, LANES * 4)
                store_floats(spare, values)
                memmove(target + at * 4, spare, (size - at) * 4)


@kernel
def erase_floats(picture: Any, arguments: Any) -> None:
    """Arguments: top, left, height, width, and three values."""
    top, left = int(arguments[0]), int(arguments[1])
    for channel in range(picture.channels):
        for y in range(top, top + int(arguments[2])):
            line = floats_at(picture.out + 4 * (channel * picture.plane + y * picture.width + left))
            for x in range(int(arguments[3])):
                line[x] = arguments[4 + channel]
