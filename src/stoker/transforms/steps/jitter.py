"""Steps that change brightness, contrast, saturation and hue at random."""

import math
from typing import Any, NamedTuple

from stoker.fallback import need
from stoker.transforms import operations as ops
from stoker.transforms.form import Form
from stoker.transforms.kernels.arguments import unpack, write_call
from stoker.transforms.kernels.colour import BlendArgs, ReorderArgs, blend, reorder
from stoker.transforms.kernels.draws import permutation, rand, uniform
from stoker.transforms.kernels.hue import HueArgs, shift_hue, shift_hue_in_floats
from stoker.transforms.kernels.interpreter import OPERATION_BYTES, append, step
from stoker.transforms.kernels.native import Routine, float32, helper
from stoker.transforms.operations import Arithmetic
from stoker.transforms.steps.base import OptionalRange, Step, lower, optional_range
from stoker.transforms.steps.colour import LARGEST_FACTOR, installed

#: The changes, as the permutation numbers them. `Augmentation` gives the first three these values.
BRIGHTNESS, CONTRAST, SATURATION, HUE = range(4)


class _JitterArgs(NamedTuple):
    blend: Routine
    shift_hue: Routine | None
    arithmetic: Arithmetic
    #: By the number of the change.
    ranges: tuple[OptionalRange, OptionalRange, OptionalRange, OptionalRange]


def _jitter_args(op: ops.ColorJitter) -> _JitterArgs:
    blends = [optional_range(bounds) for bounds in (op.brightness, op.contrast, op.saturation)]
    hue, arithmetic = optional_range(op.hue), installed(op.arithmetic)
    need(all(b.low >= 0 and b.high <= LARGEST_FACTOR for b in blends), "a factor is out of range")
    need(hue.low >= -0.5 and hue.high <= 0.5, "its hue is out of range")
    kernel = shift_hue if arithmetic >= Arithmetic.PILLOW else shift_hue_in_floats
    brightness, contrast, saturation = blends
    ranges = brightness, contrast, saturation, hue
    return _JitterArgs(blend, kernel if hue.given else None, arithmetic, ranges)


@helper
def _write_change(address: int, args: _JitterArgs, change: int, factor: float) -> None:
    if change == HUE:
        write_call(address, args.shift_hue, HueArgs(factor, args.arithmetic))
    else:
        write_call(address, args.blend, BlendArgs(change, factor, args.arithmetic))


@step
def _jitter(draft: Any, words: Any) -> None:
    """The factors are drawn in the order of the changes, and applied in that of the permutation."""
    args = unpack(_JitterArgs, words)
    order, first = permutation(draft.state, 4), draft.operation
    for change in range(4):
        bounds = args.ranges[change]
        if bounds.given:
            append(draft)
            address, rest = first, order
            while rest & 15 != change:
                address += OPERATION_BYTES * args.ranges[rest & 15].given
                rest >>= 4
            _write_change(address, args, change, uniform(draft.state, bounds.low, bounds.high))


@lower.register
def _lower_jitter(op: ops.ColorJitter, form: Form) -> Step:
    return Step(_jitter, _jitter_args(op), random=True, max_calls=4)


class _DistortArgs(NamedTuple):
    jitter: _JitterArgs
    p: float
    channels: int
    reorder: Routine


@helper
def _draw_factor(draft: Any, p: float, bounds: OptionalRange) -> float:
    """NaN for a change that is not made."""
    if rand(draft.state) >= float32(p):
        return math.nan
    return uniform(draft.state, bounds.low, bounds.high)


@step
def _distort(draft: Any, words: Any) -> None:
    args = unpack(_DistortArgs, words)
    brightness = _draw_factor(draft, args.p, args.jitter.ranges[BRIGHTNESS])
    contrast = _draw_factor(draft, args.p, args.jitter.ranges[CONTRAST])
    saturation = _draw_factor(draft, args.p, args.jitter.ranges[SATURATION])
    hue = _draw_factor(draft, args.p, args.jitter.ranges[HUE])
    early, late = (contrast, math.nan) if rand(draft.state) < 0.5 else (math.nan, contrast)
    changes = BRIGHTNESS, CONTRAST, SATURATION, HUE, CONTRAST
    factors = brightness, early, saturation, hue, late
    for place in range(5):
        if not math.isnan(factors[place]):
            _write_change(append(draft), args.jitter, changes[place], factors[place])
    if rand(draft.state) < float32(args.p):
        order = permutation(draft.state, args.channels)
        write_call(append(draft), args.reorder, ReorderArgs(order))


@lower.register
def _lower_distort(op: ops.PhotometricDistort, form: Form) -> Step:
    jitter = _jitter_args(op.jitter)
    need(all(bounds.given for bounds in jitter.ranges), "a range is missing")
    args = _DistortArgs(jitter, op.p, form.channels, reorder)
    return Step(_distort, args, random=True, max_calls=5)
