"""ColorJitter, grayscale, blur, and the steps that map levels through a table."""

from dataclasses import replace
from typing import Any

from stoker.loader.images.kernels import colour
from stoker.loader.images.kernels.blur import blur
from stoker.loader.images.kernels.draws import randint, uniform
from stoker.loader.images.kernels.interpreter import OPERATION_BYTES, append, step
from stoker.loader.images.kernels.native import put
from stoker.loader.images.program import Form, Step, operation
from stoker.loader.images.steps.builder import (
    Builder,
    maybe,
    need,
    number,
    translates,
    whole_numbers,
)

HUE = 3


def is_pillow(form: Form) -> bool:
    need(not form.scaling, "it comes after the conversion to floats")
    return form.container == "pil"


@step
def _jitter(draft: Any, arguments: Any) -> None:
    """Arguments: both kernels, Pillow, then for each change whether it is made, and its range."""
    order = 0x3210  # torch.randperm(4), in hexadecimal digits.
    for place in range(3):
        other = place + randint(draft.state, 4 - place)
        differ = (order >> 4 * place ^ order >> 4 * other) & 15
        order ^= differ << 4 * place | differ << 4 * other
    first = draft.operation
    for kind in range(4):
        if arguments[3 + 3 * kind]:
            factor = uniform(draft.state, arguments[4 + 3 * kind], arguments[5 + 3 * kind])
            at, place = first, 0
            append(draft)  # The factors are drawn in one order, and applied in another.
            while order >> 4 * place & 15 != kind:
                at += OPERATION_BYTES * int(arguments[3 + 3 * (order >> 4 * place & 15)])
                place += 1
            if kind == HUE:
                put(at, (arguments[1], factor))
            else:
                put(at, (arguments[0], kind, factor, arguments[2]))


@translates("ColorJitter")
def _color_jitter(transform: Any, builder: Builder) -> None:
    pillow = is_pillow(builder.form)
    hue = colour.turn_hue if pillow else colour.turn_hue_in_floats
    arguments: list[Any] = [colour.blend, hue if transform.hue else 0, pillow]
    for name in ("brightness", "contrast", "saturation", "hue"):
        bounds = getattr(transform, name)
        low, high = map(number, bounds or (0, 0))
        need(
            -0.5 <= low <= high <= 0.5 if name == "hue" else 0 <= low <= high, "a range is unusual"
        )
        arguments += [bounds is not None, low, high]
    builder.add(Step(_jitter, tuple(arguments), random=True, operations=4))


@translates("Grayscale")
def _grayscale(transform: Any, builder: Builder) -> None:
    channels = transform.num_output_channels
    need(channels in (1, 3), "its number of channels is unusual")
    need(builder.form.container == "pil" or builder.form.channels == 3, "its input is grey")
    made = operation(colour.grey, channels, is_pillow(builder.form))
    builder.add(replace(made, keeps_channels=channels == builder.form.channels))
    builder.form = replace(builder.form, channels=channels)


@translates("RandomGrayscale")
def _random_grayscale(transform: Any, builder: Builder) -> None:
    made = operation(colour.grey, builder.form.channels, is_pillow(builder.form))
    builder.add(*maybe(transform.p, [made]))


@step
def _blur(draft: Any, arguments: Any) -> None:
    """Arguments: kernel, the two radii, the range of sigma."""
    draft.failed |= arguments[1] >= draft.width or arguments[2] >= draft.height
    sigma = uniform(draft.state, arguments[3], arguments[4])
    put(append(draft), (arguments[0], arguments[1], arguments[2], sigma))


@translates("GaussianBlur")
def _gaussian_blur(transform: Any, builder: Builder) -> None:
    is_pillow(builder.form)
    across, down = whole_numbers(transform.kernel_size, 1)
    low, high = map(number, transform.sigma)
    need(across % 2 and down % 2 and 0 < low <= high, "its size or sigma is unusual")
    builder.add(Step(_blur, (blur, across // 2, down // 2, low, high), random=True))


_LEVEL_MAPS: dict[str, Any] = {
    "RandomInvert": lambda _: (colour.look_up, colour.SOLARIZE, 0),
    "RandomSolarize": lambda t: (colour.look_up, colour.SOLARIZE, number(t.threshold)),
    "RandomPosterize": lambda t: (colour.look_up, colour.POSTERIZE, range(9).index(t.bits)),
    "RandomAutocontrast": lambda _: (colour.look_up, colour.AUTOCONTRAST),
    "RandomEqualize": lambda _: (colour.look_up, colour.EQUALIZE),
    "RandomAdjustSharpness": lambda t: (
        colour.blend,
        colour.SHARPNESS,
        number(t.sharpness_factor),
        1,
    ),
}


@translates(*_LEVEL_MAPS)
def _level_map(transform: Any, builder: Builder) -> None:
    need(is_pillow(builder.form), "its input is a tensor")
    builder.add(*maybe(transform.p, [operation(*_LEVEL_MAPS[type(transform).__name__](transform))]))
