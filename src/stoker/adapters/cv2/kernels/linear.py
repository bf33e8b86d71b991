"""Bilinear resizing of bytes, in OpenCV's fixed-point arithmetic: across first, and then down."""

from typing import NamedTuple

from stoker.adapters.cv2.kernels.code import (
    F32,
    F64,
    I16,
    I32,
    I64,
    U8,
    Value,
    loop,
    vector_of,
    when,
)
from stoker.adapters.cv2.kernels.pixels import REGISTER, has_table_instructions, permuted
from stoker.adapters.cv2.kernels.rows import SLACK, readable_row, writable_row

#: Pixels in each step.
LANES = 16
#: For a stronger reduction, eight target pixels would need more than two registers of the source.
MOST_REDUCTION = 4
_WINDOW_PIXELS = 8
#: The sum of two weights.
_ONE = 2048
#: What the scratch memory takes for a pixel of the target's width, and for a row of its height.
_COLUMN_BYTES, _ROW_BYTES = 48, 8


def scratch_bytes(source_row: int, height: int, width: int) -> int:
    return (width + LANES) * _COLUMN_BYTES + (height + LANES) * _ROW_BYTES + source_row + 2 * SLACK


class _Scratch(NamedTuple):
    """Addresses."""

    #: The numbers of the two source rows that `widened` holds: an even one and an odd one.
    held: Value
    #: For each target column: its left pixel's offset, and its pair of weights for each channel.
    offsets: Value
    weights: Value
    #: The places of its bytes in their window.
    indices: Value
    widened: Value
    widened_row: Value
    result: Value
    #: For each target row: its upper source row, and the weights of that and of the next.
    rows: Value
    row_weights: Value
    source: Value

    @classmethod
    def at(cls, address: Value, height: Value, width: Value) -> "_Scratch":
        columns, rows = (width + (LANES - 1)) & -LANES, (height + (LANES - 1)) & -LANES
        held = (address + 63) & -64
        offsets = held + 64
        weights = offsets + columns * 4
        indices = weights + columns * 16
        widened = indices + columns * 8
        result = widened + columns * 16
        tops = result + columns * 4
        ends = tops, tops + rows * 4, tops + rows * _ROW_BYTES
        return cls(held, offsets, weights, indices, widened, columns * 8, result, *ends)


def resize(
    source: Value,
    stride: Value,
    source_height: Value,
    source_width: Value,
    target: Value,
    height: Value,
    width: Value,
    address: Value,
    *,
    channels: int,
) -> None:
    scratch = _Scratch.at(address, height, width)
    scratch.held.store(height.like(-1).spread(2))
    _plan_columns(scratch, source_width, width, channels)
    _plan_rows(scratch, source_height, height)
    source_row, target_row = source_width * channels, width * channels
    with loop(height) as y:
        top = (scratch.rows + y * 4).load(I32).to(I64)
        upper, lower = top.at_least(0), (top + 1).at_most(source_height - 1)
        with loop(lower + 1, start=upper) as row:
            held = scratch.held + (row & 1) * 8
            with when(held.load(I64).compare("!=", row)):
                held.store(row)
                line = readable_row(source, stride, row, source_height, source_row, scratch.source)
                _across(scratch, line, _widened(scratch, row), width, channels)
        weights = [(scratch.row_weights + y * 4 + at).load(I16) for at in (0, 2)]
        with writable_row(target, y, height, target_row, scratch.result) as line:
            rows = [_widened(scratch, upper), _widened(scratch, lower)]
            _down(rows, weights, line, width, channels)


def _slots(channels: int) -> int:
    """Three channels get a fourth, which keeps each pixel within one part of a register."""
    return 1 if channels == 1 else 4


def _widened(scratch: _Scratch, row: Value) -> Value:
    return scratch.widened + (row & 1) * scratch.widened_row


def _positions(first: Value, source_size: Value, size: Value) -> tuple[Value, Value]:
    """For `LANES` target places: the source's place before each, and the fraction past it."""
    ratio = size.to(F64) / source_size.to(F64)
    centres = first.to(F64).spread(LANES) + [lane + 0.5 for lane in range(LANES)]
    exact = (centres * (ratio.like(1.0) / ratio) - 0.5).to(F32)
    before = exact.apply("floor")
    return before.to(I32), exact - before


def _weights(fraction: Value, slots: int) -> Value:
    both = fraction.like(1.0) - fraction, fraction
    first, second = ((each * float(_ONE)).apply("rint").to(I32).to(I16) for each in both)
    pairs = ((lane, LANES + lane) * slots for lane in range(LANES))
    return first.pick((place for pair in pairs for place in pair), second)


def _plan_columns(scratch: _Scratch, source_width: Value, width: Value, channels: int) -> None:
    last, slots = (source_width - 1).to(I32), _slots(channels)
    with loop(width, LANES) as x:
        left, fraction = _positions(x, source_width, width)
        is_inside = left.compare(">=", 0) & left.compare("<", last)
        offsets = left.at_least(0).at_most(last) * channels
        (scratch.offsets + x * 4).store(offsets)
        if _permutes(channels):
            firsts = offsets.pick(lane - lane % _WINDOW_PIXELS for lane in range(LANES))
            inside = (offsets - firsts).to(U8).pick(place // 8 for place in range(8 * LANES))
            (scratch.indices + x * 8).store(inside + _places(channels) * LANES)
        (scratch.weights + x * (4 * slots)).store(_weights(fraction.where(is_inside, 0.0), slots))


def _plan_rows(scratch: _Scratch, source_height: Value, height: Value) -> None:
    with loop(height, LANES) as y:
        top, fraction = _positions(y, source_height, height)
        (scratch.rows + y * 4).store(top)
        (scratch.row_weights + y * 4).store(_weights(fraction, 1))


def _across(scratch: _Scratch, line: Value, target: Value, width: Value, channels: int) -> None:
    slots = _slots(channels)
    count = 2 * slots * LANES
    with loop(width, LANES) as x:
        pairs = (_permuted if _permutes(channels) else _gathered)(scratch, line, x, channels)
        products = pairs.to(I32) * (scratch.weights + x * (4 * slots)).load(I16, count).to(I32)
        sums = products.pick(range(0, count, 2)) + products.pick(range(1, count, 2))
        (target + x * (2 * slots)).store((sums >> 4).to(I16))


def _permutes(channels: int) -> bool:
    return channels > 1 and has_table_instructions()


def _places(channels: int) -> list[int]:
    """From a left pixel's start: each channel's byte in that pixel, and then in the next."""
    return [slot + side * channels for slot in range(_slots(channels)) for side in (0, 1)]


def _gathered(scratch: _Scratch, line: Value, x: Value, channels: int) -> Value:
    places = _places(channels)
    offsets = [(scratch.offsets + x * 4 + lane * 4).load(I32).to(I64) for lane in range(LANES)]
    pairs = vector_of([(line + at).load(I64 if channels > 1 else I16) for at in offsets])
    order = [lane * len(places) + place for lane in range(LANES) for place in places]
    return pairs.bits_as(U8, len(order)).pick(order)


def _permuted(scratch: _Scratch, line: Value, x: Value, channels: int) -> Value:
    """The same from two windows, each of which holds all that eight target pixels need."""
    halves = []
    for first in (x, x + _WINDOW_PIXELS):
        window = line + (scratch.offsets + first * 4).load(I32).to(I64)
        halves.append(permuted(window, (scratch.indices + first * 8).load(U8, REGISTER)))
    return halves[0].pick(range(2 * REGISTER), halves[1])


def _down(
    rows: list[Value], weights: list[Value], target: Value, width: Value, channels: int
) -> None:
    slots = _slots(channels)
    count = slots * LANES
    kept = [lane * slots + channel for lane in range(LANES) for channel in range(channels)]
    factors = [weight.spread(count).to(I32) for weight in weights]
    with loop(width, LANES) as x:
        upper, lower = (
            (((row + x * (2 * slots)).load(I16, count).to(I32) * factor) >> 16).to(I16)
            for row, factor in zip(rows, factors, strict=True)
        )
        (target + x * channels).store(((upper + lower + 2) >> 2).to(U8).pick(kept))
