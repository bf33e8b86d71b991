"""Lets a kernel read and write past the end of a row. An image's last rows go through a copy."""

from collections.abc import Iterator
from contextlib import contextmanager

from stoker.adapters.cv2.kernels.code import Value, when

#: How far past it, in bytes. `spare` has room for a row and this much more.
SLACK = 128


def readable_row(
    image: Value, stride: Value, row: Value, height: Value, size: Value, spare: Value
) -> Value:
    line = image + row * stride
    is_near_end = ((height - 1 - row) * stride).compare("<", SLACK)
    with when(is_near_end):
        spare.copy_from(line, size)
    return spare.where(is_near_end, line)


@contextmanager
def writable_row(
    image: Value, row: Value, height: Value, size: Value, spare: Value
) -> Iterator[Value]:
    """For a contiguous image whose rows are written in order."""
    line = image + row * size
    is_near_end = ((height - 1 - row) * size).compare("<", SLACK)
    yield spare.where(is_near_end, line)
    with when(is_near_end):
        line.copy_from(spare, size)
