"""Translators for flips, resizes, crops, padding and warps."""

from typing import Any

from stoker.adapters.torchvision.attributes import (
    fill_of,
    filter_of,
    number,
    number_range,
    translates,
    warp_of,
    whole_numbers,
    with_probability,
)
from stoker.compat import vision
from stoker.fallback import need
from stoker.transforms import operations as ops
from stoker.transforms.form import Form

_PADDING_MODES = {mode.name.lower(): mode for mode in ops.PaddingMode}


@translates("RandomHorizontalFlip")
def _horizontal_flip(transform: Any, form: Form) -> list[ops.Operation]:
    return with_probability(transform, ops.Flip(horizontal=True))


@translates("RandomVerticalFlip")
def _vertical_flip(transform: Any, form: Form) -> list[ops.Operation]:
    return with_probability(transform, ops.Flip(vertical=True))


def _resampling(transform: Any, form: Form) -> tuple[ops.Filter, ops.Resampler]:
    filter = filter_of(transform)
    if form.container == "pil":
        need(transform.antialias is not False, "it turns off antialiasing for a Pillow image")
        return filter, ops.Resampler.PILLOW
    antialiases = transform.antialias and filter != ops.Filter.NEAREST
    need(antialiases, "it resizes a tensor without antialiasing")
    as_bytes = vision.is_v2(transform) and vision.v2_resizes_bytes(filter.name.lower())
    return filter, ops.Resampler.TORCH_BYTES if as_bytes else ops.Resampler.TORCH_FLOATS


@translates("Resize")
def _resize(transform: Any, form: Form) -> list[ops.Operation]:
    size, longest = whole_numbers(transform.size, 1), transform.max_size
    if longest is not None:
        need(len(size) == 1 and whole_numbers(longest, size[0] + 1), "its max_size is unusual")
    if len(size) == 1:
        return [ops.ResizeShortSide(size[0], longest, *_resampling(transform, form))]
    height, width = size
    return [ops.Resize(height, width, *_resampling(transform, form))]


@translates("RandomResizedCrop")
def _random_resized_crop(transform: Any, form: Form) -> list[ops.Operation]:
    height, width = whole_numbers(transform.size, 1)
    scale, ratio = number_range(transform.scale), number_range(transform.ratio)
    log_ratio, resampling = number_range(vision.log_ratio(transform)), _resampling(transform, form)
    return [ops.RandomResizedCrop(height, width, scale, ratio, log_ratio, *resampling)]


@translates("CenterCrop")
def _center_crop(transform: Any, form: Form) -> list[ops.Operation]:
    return [ops.CenterCrop(*whole_numbers(transform.size, 1))]


@translates("Pad")
def _pad(transform: Any, form: Form) -> list[ops.Operation]:
    return [ops.Pad(*_sides(transform.padding), _border(transform, form))]


@translates("RandomCrop")
def _random_crop(transform: Any, form: Form) -> list[ops.Operation]:
    height, width = whole_numbers(transform.size, 1)
    border = _border(transform, form) if transform.pad_if_needed else None
    crop = ops.RandomCrop(height, width, border, draws_both=not vision.is_v2(transform))
    if transform.padding is None:
        return [crop]
    left, top, right, bottom = _sides(transform.padding)
    if vision.is_v2(transform):  # It keeps them as left, right, top, bottom.
        top, right = right, top
        if not (left or top or right or bottom):
            return [crop]
    return [ops.Pad(left, top, right, bottom, _border(transform, form)), crop]


def _sides(padding: Any) -> tuple[int, int, int, int]:
    sides = whole_numbers(padding, 0)
    need(len(sides) in (1, 2, 4), "its padding is unusual")
    left, top, right, bottom, *_ = sides * 4
    return left, top, right, bottom


def _border(transform: Any, form: Form) -> ops.Border:
    mode, fill = _PADDING_MODES[transform.padding_mode], fill_of(transform, form)
    if form.container != "pil":
        given = vision.fills(transform)["others"]
        need(isinstance(given, int), "it fills a tensor with other than one whole number")
        need(mode == ops.PaddingMode.CONSTANT or not given, "it has both a fill and a padding mode")
    return ops.Border(mode, fill)


@translates("RandomRotation")
def _random_rotation(transform: Any, form: Form) -> list[ops.Operation]:
    need(not transform.expand, "it expands the image")
    warp = warp_of(transform, form)
    return [ops.RandomRotation(number_range(transform.degrees), _centre(transform), warp)]


@translates("RandomAffine")
def _random_affine(transform: Any, form: Form) -> list[ops.Operation]:
    warp, shear = warp_of(transform, form), transform.shear or []
    scale, shear_x, shear_y = (
        number_range(bounds) if bounds else None
        for bounds in (transform.scale, shear[:2], shear[2:])
    )
    degrees, translate = number_range(transform.degrees), _pair(transform.translate)
    return [ops.RandomAffine(degrees, translate, scale, shear_x, shear_y, _centre(transform), warp)]


def _centre(transform: Any) -> tuple[float, float] | None:
    values = () if transform.center is None else transform.center
    # With NumPy's float32 here, torchvision's arithmetic would be in float32.
    need(all(isinstance(value, int | float) for value in values), "its centre is unusual")
    return _pair(transform.center)


def _pair(values: Any) -> tuple[float, float] | None:
    if values is None:
        return None
    x, y = map(number, values)
    return x, y
