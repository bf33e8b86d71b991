"""The image that one thread is working on, and what every kernel does with it.

Note [Slack]. Kernels move whole vectors, so they read and write a little past both ends of an
image. The scratch buffers and the cache have room for that. Any other image is first copied in,
unless only a part from its middle is used.
"""

from collections.abc import Callable
from typing import Any

from stoker.transforms.kernels import native
from stoker.transforms.kernels.native import Routine, free, helper, int64s_at, malloc
from stoker.transforms.kernels.vectors import LANES, copy_bytes

SLACK = 256
#: A view of uint8 pixels: `row`, `step` and `plane` are its strides, and may be negative.
VIEW = ("address", "height", "width", "channels", "row", "step", "plane")
#: `out` is where the result goes. `buffers` points at the address and size of each of three
#: scratch buffers: two that images alternate between, as `turn` says, and one for working.
#: A kernel sets `failed` if it can't be sure of torchvision's bytes for this image.
PICTURE = native.record(*VIEW, "out", "buffers", "turn", "failed")
BUFFERS = 3
WORK = 2
picture_at = native.record_at(PICTURE)

#: What a job's `address` holds: planes or interleaved pixels in the cache, the same with no
#: slack, a JPEG file of `size` bytes, or a file that only Pillow can decode.
CACHED, CACHED_INTERLEAVED, PLANAR, INTERLEAVED, JPEG, FOR_PILLOW = range(6)
#: One image of a batch. `start` is its place in the program, `operations` what was drawn for it.
JOB = native.record(
    *("address", "kind", "height", "width", "channels", "start", "size", "decoder", "failed"),
    *("operations", "out", "out_height", "out_width"),
    *("top", "left", "part_height", "part_width"),
    *("path", "identity", "components"),
)
job_at = native.record_at(JOB)


def kernel(function: Callable[..., Any]) -> Routine:
    """An operation `function(picture, arguments)`, which leaves its result in the picture.

    The picture arrives compact. It may be the cache's own memory, so a kernel writes only to what
    `replace` or `scratch` gives it.
    """
    return Routine(function, PICTURE, native.ARGUMENTS)


def task(function: Callable[..., Any]) -> Routine:
    """Work `function(picture, job)` that `for_each` does for every image of a batch."""
    return Routine(function, PICTURE, JOB)


@helper
def scratch(picture: Any, number: int, size: int) -> int:
    """The address of a scratch buffer with at least this size. Its content is lost."""
    buffer = int64s_at(picture.buffers + 16 * number)
    if buffer[1] < size:
        free(buffer[0])
        buffer[1] = size + size // 4
        buffer[0] = malloc(buffer[1] + 2 * SLACK)
    return (buffer[0] + SLACK) & -64


@helper
def replace(picture: Any, height: int, width: int, channels: int) -> int:
    """Make the picture a blank, compact one, and give its address. The old pixels stay readable."""
    picture.turn = 1 - picture.turn
    picture.address = scratch(picture, picture.turn, height * width * channels)
    picture.height, picture.width, picture.channels = height, width, channels
    picture.row, picture.step, picture.plane = width, 1, height * width
    return picture.address


@helper
def compact(picture: Any) -> None:
    """Make the picture one plane after another, with no gaps."""
    address, row, step, plane = picture.address, picture.row, picture.step, picture.plane
    height, width = picture.height, picture.width
    if step == 1 and row == width and plane == height * width:
        return
    target = replace(picture, height, width, picture.channels)
    for channel in range(picture.channels):
        for y in range(height):
            source, x = address + channel * plane + y * row, 0
            while x < width:
                if step == 1:
                    copy_bytes(source + x, 1, target + x)
                elif step == -1:
                    copy_bytes(source - x, -1, target + x)
                elif step == 3:
                    copy_bytes(source + 3 * x, 3, target + x)
                else:
                    copy_bytes(source - 3 * x, -3, target + x)
                x += LANES
            target += width
