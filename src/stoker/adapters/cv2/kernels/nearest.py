"""Nearest-neighbour resizing, as masks get it. It needs AVX-512's byte permutations."""

from stoker.adapters.cv2.kernels.code import F64, I32, I64, U8, Value, loop
from stoker.adapters.cv2.kernels.pixels import REGISTER, permuted
from stoker.adapters.cv2.kernels.rows import SLACK, readable_row, writable_row

#: For a stronger reduction, a register of the target would need more than two of the source.
MOST_REDUCTION = 2
#: For each register of a target row: the places of its bytes in their window, and where that is.
_PLAN_BYTES = 2 * REGISTER


def scratch_bytes(source_row: int, height: int, width: int) -> int:
    return 3 * (4 * width + SLACK) + source_row + SLACK


def resize(
    source: Value,
    stride: Value,
    source_height: Value,
    source_width: Value,
    target: Value,
    height: Value,
    width: Value,
    plans: Value,
    *,
    channels: int,
) -> None:
    """`channels` is the bytes of a pixel: 1 or 4."""
    target_row, lanes = width * channels, REGISTER // channels
    result = plans + (target_row + REGISTER) * 2
    spare = result + target_row + SLACK
    with loop(width, lanes) as x:
        places = _nearest(x.to(I32).spread(lanes) + list(range(lanes)), source_width, width)
        offsets, plan = places * channels, plans + x * (2 * channels)
        inside = (offsets - offsets.pick([0] * lanes)).to(U8)
        each_byte = inside.pick(place // channels for place in range(REGISTER))
        plan.store(each_byte + list(range(channels)) * lanes)
        (plan + REGISTER).store(offsets.pick([0]))
    with loop(height) as y:
        row = _nearest(y.to(I32), source_height, height).to(I64)
        line = readable_row(source, stride, row, source_height, source_width * channels, spare)
        with writable_row(target, y, height, target_row, result) as out:
            _row(line, plans, out, target_row)


def _nearest(place: Value, source_size: Value, size: Value) -> Value:
    ratio = size.to(F64) / source_size.to(F64)
    return (place.to(F64) * (ratio.like(1.0) / ratio)).to(I32).at_most((source_size - 1).to(I32))


def _row(line: Value, plans: Value, target: Value, size: Value) -> None:
    with loop(size, REGISTER) as at:
        plan = plans + at * (_PLAN_BYTES // REGISTER)
        window = line + (plan + REGISTER).load(I32).to(I64)
        (target + at).store(permuted(window, plan.load(U8, REGISTER)))
