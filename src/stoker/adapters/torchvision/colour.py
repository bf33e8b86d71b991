"""Translators for the transforms that change colours."""

from collections.abc import Callable
from typing import Any

from stoker.adapters.torchvision.attributes import (
    number,
    number_range,
    translates,
    whole_numbers,
    with_probability,
)
from stoker.compat import vision
from stoker.compat.rounding import torch_add_uses_fma
from stoker.fallback import need
from stoker.transforms import operations as ops
from stoker.transforms.form import Form

#: These are fused for Pillow images only.
_LEVEL_MAPS: dict[str, Callable[[Any], ops.Operation]] = {
    "RandomInvert": lambda _: ops.Invert(),
    "RandomSolarize": lambda transform: ops.Solarize(number(transform.threshold)),
    "RandomPosterize": lambda transform: ops.Posterize(transform.bits),
    "RandomAutocontrast": lambda _: ops.AutoContrast(),
    "RandomEqualize": lambda _: ops.Equalize(),
    "RandomAdjustSharpness": lambda t: ops.AdjustSharpness(number(t.sharpness_factor)),
}


def _arithmetic(transform: Any, form: Form) -> ops.Arithmetic:
    if form.container == "pil":
        return ops.Arithmetic.PILLOW
    if not vision.is_v2(transform):
        return ops.Arithmetic.FLOAT
    uses_fma = torch_add_uses_fma()
    need(uses_fma is not None, "this build of torch rounds in an unknown way")
    return ops.Arithmetic.FLOAT_RECIPROCAL_FMA if uses_fma else ops.Arithmetic.FLOAT_RECIPROCAL


def _jitter(transform: Any, form: Form) -> ops.ColorJitter:
    given = transform.brightness, transform.contrast, transform.saturation, transform.hue
    brightness, contrast, saturation, hue = (None if b is None else number_range(b) for b in given)
    return ops.ColorJitter(brightness, contrast, saturation, hue, _arithmetic(transform, form))


@translates("ColorJitter")
def _color_jitter(transform: Any, form: Form) -> list[ops.Operation]:
    return [_jitter(transform, form)]


@translates("RandomPhotometricDistort")
def _photometric_distort(transform: Any, form: Form) -> list[ops.Operation]:
    return [ops.PhotometricDistort(_jitter(transform, form), number(transform.p))]


@translates("Grayscale")
def _grayscale(transform: Any, form: Form) -> list[ops.Operation]:
    need(form.container == "pil" or form.channels == 3, "its input is grey")
    return [ops.Grayscale(transform.num_output_channels, _arithmetic(transform, form))]


@translates("RandomGrayscale")
def _random_grayscale(transform: Any, form: Form) -> list[ops.Operation]:
    return with_probability(transform, ops.Grayscale(form.channels, _arithmetic(transform, form)))


@translates("GaussianBlur")
def _gaussian_blur(transform: Any, form: Form) -> list[ops.Operation]:
    width, height = whole_numbers(transform.kernel_size, 1)
    return [ops.GaussianBlur(width, height, number_range(transform.sigma))]


@translates(*_LEVEL_MAPS)
def _level_map(transform: Any, form: Form) -> list[ops.Operation]:
    need(form.container == "pil", "its input is not a Pillow image")
    return with_probability(transform, _LEVEL_MAPS[type(transform).__name__](transform))
