"""ColorJitter, grayscale, blur, and the steps that map levels through a table."""

import math
from dataclasses import replace
from typing import Any

from numba import float32

from stoker.fallback import need
from stoker.transforms.kernels import colour
from stoker.transforms.kernels.blur import blur
from stoker.transforms.kernels.draws import permutation, rand, uniform
from stoker.transforms.kernels.hue import turn_hue, turn_hue_in_floats
from stoker.transforms.kernels.interpreter import OPERATION_BYTES, append, step
from stoker.transforms.kernels.native import helper, put
from stoker.transforms.program import Form, Step, operation
from stoker.transforms.steps.arithmetic import arithmetic_of, pillow_arithmetic
from stoker.transforms.steps.builder import Builder, maybe, number, translates, whole_numbers

HUE = 3
#: With a larger factor, a blended level may not fit an int32.
LARGEST_FACTOR = 2**20


@step
def _jitter(draft: Any, arguments: Any) -> None:
    """Arguments: both kernels, arithmetic, then for each change if it is made, and its range."""
    order, first = permutation(draft.state, 4), draft.operation
    for kind in range(4):
        if arguments[3 + 3 * kind]:
            factor = uniform(draft.state, arguments[4 + 3 * kind], arguments[5 + 3 * kind])
            at, place = first, 0
            append(draft)  # The factors are drawn in one order, and applied in another.
            while order >> 4 * place & 15 != kind:
                at += OPERATION_BYTES * int(arguments[3 + 3 * (order >> 4 * place & 15)])
                place += 1
            if kind == HUE:
                put(at, (arguments[1], factor, arguments[2]))
            else:
                put(at, (arguments[0], kind, factor, arguments[2]))


def _changes(transform: Any, form: Form) -> tuple[Any, ...]:
    """The arguments of `_jitter`."""
    hue = turn_hue if form.container == "pil" else turn_hue_in_floats
    arguments: list[Any] = [colour.blend, hue if transform.hue else 0]
    arguments.append(arithmetic_of(transform, form))
    for name in ("brightness", "contrast", "saturation", "hue"):
        bounds = getattr(transform, name)
        low, high = map(number, bounds or (0, 0))
        least, most = (-0.5, 0.5) if name == "hue" else (0, LARGEST_FACTOR)
        need(least <= low <= high <= most, "a range is unusual")
        arguments += [bounds is not None, low, high]
    return tuple(arguments)


@translates("ColorJitter")
def _color_jitter(transform: Any, builder: Builder) -> None:
    builder.add(Step(_jitter, _changes(transform, builder.form), random=True, operations=4))


@helper
def _factor(draft: Any, arguments: Any, kind: int) -> float:
    """NaN for a change that is not made."""
    if rand(draft.state) >= float32(arguments[15]):
        return math.nan
    return uniform(draft.state, arguments[4 + 3 * kind], arguments[5 + 3 * kind])


@step
def _distort(draft: Any, arguments: Any) -> None:
    """Arguments: those of `_jitter`, the probability, the channels, and the kernel for them."""
    brightness, contrast = _factor(draft, arguments, 0), _factor(draft, arguments, 1)
    saturation, hue = _factor(draft, arguments, 2), _factor(draft, arguments, 3)
    early = rand(draft.state) < 0.5
    first, last = (contrast, math.nan) if early else (math.nan, contrast)
    factors = brightness, first, saturation, hue, last
    for place in range(5):
        if place == HUE and not math.isnan(hue):
            put(append(draft), (arguments[1], hue, arguments[2]))
        elif not math.isnan(factors[place]):
            put(append(draft), (arguments[0], place % 3, factors[place], arguments[2]))
    if rand(draft.state) < float32(arguments[15]):
        put(append(draft), (arguments[17], permutation(draft.state, int(arguments[16]))))


@translates("RandomPhotometricDistort")
def _photometric_distort(transform: Any, builder: Builder) -> None:
    changes = _changes(transform, builder.form)
    need(all(changes[3::3]), "a range is missing")
    arguments = *changes, number(transform.p), builder.form.channels, colour.reorder
    builder.add(Step(_distort, arguments, random=True, operations=5))


def channels_step(channels: int, pillow: bool, changes: bool) -> Step:
    """Grey in this many channels."""
    return _grey(channels, colour.PILLOW if pillow else colour.V1, changes)


def _grey(channels: int, arithmetic: int, changes: bool) -> Step:
    return replace(operation(colour.grey, channels, arithmetic), keeps_channels=not changes)


@translates("Grayscale")
def _grayscale(transform: Any, builder: Builder) -> None:
    channels = transform.num_output_channels
    need(channels in (1, 3), "its number of channels is unusual")
    need(builder.form.container == "pil" or builder.form.channels == 3, "its input is grey")
    changes = channels != builder.form.channels
    builder.add(_grey(channels, arithmetic_of(transform, builder.form), changes))
    builder.form = replace(builder.form, channels=channels)


@translates("RandomGrayscale")
def _random_grayscale(transform: Any, builder: Builder) -> None:
    made = _grey(builder.form.channels, arithmetic_of(transform, builder.form), changes=False)
    builder.add(*maybe(transform.p, [made]))


@step
def _blur(draft: Any, arguments: Any) -> None:
    """Arguments: kernel, the two radii, the range of sigma."""
    draft.failed |= arguments[1] >= draft.width or arguments[2] >= draft.height
    sigma = uniform(draft.state, arguments[3], arguments[4])
    put(append(draft), (arguments[0], arguments[1], arguments[2], sigma))


@translates("GaussianBlur")
def _gaussian_blur(transform: Any, builder: Builder) -> None:
    across, down = whole_numbers(transform.kernel_size, 1)
    low, high = map(number, transform.sigma)
    need(across % 2 and down % 2 and 0 < low <= high, "its size or sigma is unusual")
    arguments: Any = blur, across // 2, down // 2, low, high
    builder.add(Step(_blur, arguments, random=True, approximate=True))


def _sharpness(transform: Any) -> tuple[Any, ...]:
    factor = number(transform.sharpness_factor)
    need(abs(factor) <= LARGEST_FACTOR, "its factor is unusual")
    return colour.blend, colour.SHARPNESS, factor, pillow_arithmetic()


def _posterize(transform: Any) -> tuple[Any, ...]:
    need(type(transform.bits) is int and 1 <= transform.bits <= 8, "its number of bits is unusual")
    return colour.look_up, colour.POSTERIZE, transform.bits


_LEVEL_MAPS: dict[str, Any] = {
    "RandomInvert": lambda _: (colour.look_up, colour.SOLARIZE, 0),
    "RandomSolarize": lambda t: (colour.look_up, colour.SOLARIZE, number(t.threshold)),
    "RandomPosterize": _posterize,
    "RandomAutocontrast": lambda _: (colour.look_up, colour.AUTOCONTRAST),
    "RandomEqualize": lambda _: (colour.look_up, colour.EQUALIZE),
    "RandomAdjustSharpness": _sharpness,
}


@translates(*_LEVEL_MAPS)
def _level_map(transform: Any, builder: Builder) -> None:
    need(builder.form.container == "pil", "its input is not a Pillow image")
    builder.add(*maybe(transform.p, [operation(*_LEVEL_MAPS[type(transform).__name__](transform))]))
