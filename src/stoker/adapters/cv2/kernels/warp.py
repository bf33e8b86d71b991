"""A bilinear affine warp of colour bytes, in the arithmetic of OpenCV's builds with Intel's IPP."""

from collections.abc import Callable
from functools import partial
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
from stoker.adapters.cv2.kernels.rows import SLACK, writable_row

LANES = 16
#: The source comes with this many pixels of its border on each side.
PADDING = 3


class _Place(NamedTuple):
    """On one axis of the source: the pixel before each target pixel, and the fraction past it."""

    pixel: Value
    fraction: Value

    def where(self, condition: Value, otherwise: "_Place") -> "_Place":
        return _Place(*(a.where(condition, b) for a, b in zip(self, otherwise, strict=True)))


def scratch_bytes(width: int) -> int:
    return 4 * (width + LANES) * 3 + 3 * width + SLACK


def warp(
    source: Value,
    source_height: Value,
    source_width: Value,
    inverse: Value,
    target: Value,
    height: Value,
    width: Value,
    scratch: Value,
) -> None:
    """The source's size is without its padding. `inverse` is the address of six doubles."""
    stride, column = (source_width + 2 * PADDING) * 3, (width + LANES) * 4
    origin, terms = source + (stride + 3) * PADDING, [(inverse + 8 * n).load(F64) for n in range(6)]
    offsets, rights, downs, spare = (scratch + column * part for part in range(4))
    sizes = source_width, source_height

    def plan(x: Value, across: _Place, down: _Place) -> None:
        (offsets + x * 4).store(down.pixel * stride.to(I32) + across.pixel * 3)
        (rights + x * 4).store(across.fraction)
        (downs + x * 4).store(down.fraction)

    with loop(height) as y:
        with loop(width, LANES) as x:
            _find(partial(plan, x), [_exact(x, y, terms[:3]), _exact(x, y, terms[3:])], sizes)
        with writable_row(target, y, height, width * 3, spare) as line, loop(width, LANES) as x:
            places = [(offsets + x * 4 + 4 * lane).load(I32).to(I64) for lane in range(LANES)]
            right, down = ((each + x * 4).load(F32, LANES) for each in (rights, downs))
            pairs = zip(_levels(origin, places), _levels(origin + stride, places), strict=True)
            sides = [_mixed(upper, lower, down) for upper, lower in pairs]
            channels = [_mixed(sides[c], sides[3 + c], right) for c in range(3)]
            (line + x * 3).store(_interleaved(channels))


def _exact(x: Value, y: Value, terms: list[Value]) -> Value:
    columns = x.to(F64).spread(LANES) + [float(lane) for lane in range(LANES)]
    return columns * terms[0] + (y.to(F64) * terms[1] + terms[2])


def _find(plan: Callable[..., None], exact: list[Value], sizes: tuple[Value, Value]) -> None:
    """IPP rounds a place to float32 if it is inside the image, and not at the image's edge."""
    axes = list(zip(exact, sizes, strict=True))
    beyond = [at.compare("<", 0.0) | at.compare(">", (size - 1).to(F64)) for at, size in axes]
    is_edge, rounded = beyond[0] | beyond[1], [_place(at.to(F32)) for at in exact]
    plan(*rounded)
    with when(is_edge.bits_as(I16).compare("!=", 0)):
        precise = [_place(at.at_least(-2.0).at_most(size.to(F64))) for at, size in axes]
        plan(*(edge.where(is_edge, inner) for edge, inner in zip(precise, rounded, strict=True)))


def _place(at: Value) -> _Place:
    before = at.apply("floor")
    fraction = at - before
    return _Place(before.to(I32), fraction if at.element == F32 else fraction.to(F32))


def _levels(row: Value, places: list[Value]) -> list[Value]:
    """The three channels of the pixel at each place, and then those of the next pixel."""
    words = vector_of([(row + place).load(I64) for place in places]).bits_as(I32, 2 * LANES)
    halves = words.pick(range(0, 2 * LANES, 2)), words.pick(range(1, 2 * LANES, 2))
    return [((halves[byte // 4] >> 8 * (byte % 4)) & 255).to(F32) for byte in range(6)]


def _mixed(first: Value, second: Value, fraction: Value) -> Value:
    return fraction.apply("fma", second - first, first)


def _interleaved(channels: list[Value]) -> Value:
    first, second, third = (each.apply("rint").to(I32) for each in channels)
    pixels = (first | second * 256 | third * 65536).bits_as(U8, 4 * LANES)
    return pixels.pick(4 * lane + channel for lane in range(LANES) for channel in range(3))
