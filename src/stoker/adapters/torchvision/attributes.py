"""What the translators share: their table, and readers of the attributes that transforms have."""

import math
from collections.abc import Callable
from numbers import Real
from typing import Any

import torch

from stoker.compat import vision
from stoker.fallback import need
from stoker.transforms import operations as ops
from stoker.transforms.form import Form

Translate = Callable[[Any, Form], list[ops.Operation]]
#: By the name of a class in v1 and v2.
TRANSLATORS: dict[str, Translate] = {}

_FILTERS = {filter.name.lower(): filter for filter in ops.Filter}


def translates(*names: str) -> Callable[[Translate], Translate]:
    """Register `function(transform, form)` for the v1 and v2 transforms with these names.

    It raises NotKnown to have the transform run as written. That includes every case in which
    torchvision would raise or warn.
    """

    def register(function: Translate) -> Translate:
        TRANSLATORS.update(dict.fromkeys(names, function))
        return function

    return register


def number(value: Any) -> float:
    need(isinstance(value, Real) and math.isfinite(value), f"{value!r} is not a plain number")
    return float(value)


def number_range(bounds: Any) -> ops.Range:
    return ops.Range(*map(number, bounds))


def whole_numbers(values: Any, least: int) -> list[int]:
    """One whole number, or a sequence of them."""
    items = list(values) if isinstance(values, list | tuple) else [values]
    need(all(type(v) is int and least <= v < 2**20 for v in items), f"{values!r} is unusual")
    return items


def with_probability(transform: Any, operation: ops.Operation) -> list[ops.Operation]:
    return [ops.Maybe(number(transform.p), (operation,))]


def members_of(pipeline: Any) -> tuple[ops.Nested, ...]:
    members = pipeline.transforms
    need(type(members) in (list, tuple, torch.nn.ModuleList), "its steps are not a list")
    return tuple(map(ops.Nested, members))


def filter_of(transform: Any, warps: bool = False) -> ops.Filter:
    """`interpolation` is an `InterpolationMode`, the name of one, or Pillow's number."""
    mode = transform.interpolation
    if isinstance(mode, str):
        need(vision.is_v2(transform) and vision.takes_mode_names(), "its interpolation is a string")
    mode = getattr(mode, "value", mode)
    if mode == "nearest-exact" and not warps:
        return ops.Filter.NEAREST
    return _FILTERS[mode] if isinstance(mode, str) else ops.PILLOW_FILTERS[mode]


def fill_of(transform: Any, form: Form) -> tuple[int, int, int]:
    fills = vision.fills(transform)
    need(list(fills) == ["others"], "its fill depends on the input's type")
    fill = fills["others"]
    # Pillow takes a lone NumPy integer for a packed colour.
    need(isinstance(fill, list | tuple | int | float | None), "its fill is not a colour")
    values = list(fill) if isinstance(fill, list | tuple) else [fill or 0]
    need(len(values) in (1, form.channels), "its fill has another number of channels")
    need(all(0 <= number(value) <= 255 for value in values), "its fill is not a colour")
    red, green, blue, *_ = map(int, values * 3)
    return red, green, blue


def warp_of(transform: Any, form: Form) -> ops.Warp:
    need(form.container == "pil", "its input is not a Pillow image")
    formula = ops.AffineFormula.FACTORED if vision.is_v2(transform) else ops.AffineFormula.EXPANDED
    return ops.Warp(filter_of(transform, warps=True), fill_of(transform, form), formula)
