"""A median filter for bytes. It finds each median a bit at a time, by counting smaller pixels."""

from stoker.adapters.cv2.kernels.code import U8, Value, loop
from stoker.adapters.cv2.kernels.pixels import REGISTER
from stoker.adapters.cv2.kernels.rows import writable_row

#: The count of a window's pixels must fit in a byte.
LARGEST_SIDE = 15


def median(
    source: Value,
    stride: Value,
    channels: Value,
    target: Value,
    height: Value,
    row: Value,
    spare: Value,
    *,
    side: int,
) -> None:
    """The source has its border, and a register's bytes after that. `row` is in bytes."""
    with (
        loop(height) as y,
        writable_row(target, y, height, row, spare) as line,
        loop(row, REGISTER) as x,
    ):
        (line + x).store(x.like(0).to(U8).spread(REGISTER))
        with loop(x.like(8)) as bit:
            found = (line + x).load(U8, REGISTER)
            guess = found | (bit.like(128) >> bit).to(U8)
            below = _count_below(guess, source + y * stride + x, stride, channels, side)
            (line + x).store(guess.where(below.compare("<=", side * side // 2), found))


def _count_below(guess: Value, corner: Value, stride: Value, channels: Value, side: int) -> Value:
    counts = []
    for down in range(side):  # A count for each row, so that fewer additions wait.
        count = guess.like(0)
        for across in range(side):
            level = (corner + stride * down + channels * across).load(U8, REGISTER)
            count = (count + 1).where(level.compare("<", guess), count)
        counts.append(count)
    return sum(counts[1:], counts[0])
