"""Builds a program from torchvision's transforms, one by one."""

import math
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import numpy as np
import torch

from stoker.compat import vision
from stoker.compat.modules import has_hooks
from stoker.fallback import NotKnown, need
from stoker.inspection.datasets import attributes
from stoker.transforms.kernels.draws import rand
from stoker.transforms.kernels.interpreter import step
from stoker.transforms.program import Form, Program, Step

Translator = Callable[[Any, "Builder"], None]
_TRANSLATORS: dict[str, Translator] = {}
V1, V2 = "torchvision.transforms", "torchvision.transforms.v2"


def translates(*names: str) -> Callable[[Translator], Translator]:
    """Register how to fuse the v1 and v2 transforms with these names.

    A translator adds steps and updates the form, or raises NotKnown to have the transform run as
    written. That includes every case in which torchvision would raise or warn.
    """

    def register(translator: Translator) -> Translator:
        _TRANSLATORS.update(dict.fromkeys(names, translator))
        return translator

    return register


def is_v2(transform: Any) -> bool:
    return type(transform).__module__.startswith(V2)


def translator_of(transform: Any) -> Translator | None:
    """Only torchvision's own classes have one, and only as torchvision wrote them."""
    kind = type(transform)
    home = sys.modules.get(V2 if is_v2(transform) else V1)
    if kind.__name__ not in _TRANSLATORS or getattr(home, kind.__name__, None) is not kind:
        return None
    if not kind.__module__.startswith(V1) or has_hooks(transform):
        return None
    own = attributes(transform)
    for name in ("__call__", "forward", "get_params", "make_params", "transform"):
        origin = getattr(getattr(kind, name, None), "__globals__", {}).get("__name__", "torch.")
        if name in own or not origin.startswith(("torch.", "torchvision.", "stoker.")):
            return None
    return _TRANSLATORS[kind.__name__]


@step
def _maybe(draft: Any, arguments: Any) -> None:
    if rand(draft.state) >= arguments[0]:
        draft.step += int(arguments[1])


@dataclass
class Builder:
    form: Form
    steps: list[Step] = field(default_factory=list)
    retouches: list[Step] = field(default_factory=list)
    #: The name of the first transform that has an approximate step.
    approximate: str = ""

    def program(self) -> Program:
        return Program(tuple(self.steps), self.form, tuple(self.retouches))

    def take(self, transform: Any) -> None:
        """Add a transform, or raise NotKnown and stay as before."""
        name, translator = type(transform).__name__, translator_of(transform)
        if translator is None:
            name = getattr(transform, "__name__", name)
            raise NotKnown(f"{name} is not a known transform")
        need(torch.get_default_dtype() == torch.float32, "the default dtype is not float32")
        if self.form.container == "image" and not is_v2(transform) and name != "Compose":
            raise NotKnown(f"{name} is not fused: it is from v1, and its input is from v2")
        trial = Builder(self.form, list(self.steps), list(self.retouches), self.approximate)
        try:
            translator(transform, trial)
        except NotKnown as reason:
            nested = hasattr(transform, "transforms")
            raise NotKnown(str(reason) if nested else f"{name} is not fused: {reason}") from None
        except (AttributeError, LookupError, TypeError, ValueError):
            raise NotKnown(f"{name} is not fused: its arguments are unusual") from None
        self.form, self.steps, self.retouches = trial.form, trial.steps, trial.retouches
        approximate = any(step.approximate for step in self.steps)
        self.approximate = trial.approximate or (name if approximate else "")

    def add(self, *steps: Step) -> None:
        need(self.form.container != "array", "its input is a NumPy array")
        need(not self.retouches, "it follows RandomErasing")
        moves = all(step.only_moves for step in steps)
        need(moves or not self.form.scaling, "it comes after the conversion to floats")
        self.steps += steps

    def branch(self, transforms: Iterable[Any]) -> list[Step]:
        """The steps of transforms that only some images go through."""
        inner = Builder(self.form)
        for transform in transforms:
            inner.take(transform)
        need(inner.form == self.form and not inner.retouches, "a conversion is applied at random")
        self.approximate = self.approximate or inner.approximate
        return inner.steps


def maybe(p: float, steps: Sequence[Step], or_equal: bool = False) -> list[Step]:
    """Steps that are taken if `torch.rand(1) < p`."""
    limit = np.float32(number(p))
    limit = np.nextafter(limit, np.float32(2)) if or_equal else limit
    length = sum(step.n_bytes for step in steps)
    return [
        Step(_maybe, (float(limit), length), random=True, operations=0, only_moves=True),
        *steps,
    ]


def number(value: Any) -> float:
    need(isinstance(value, Real) and math.isfinite(value), f"{value!r} is not a plain number")
    return float(value)


def whole_numbers(values: Any, least: int) -> list[int]:
    """One whole number, or a sequence of them."""
    items = list(values) if isinstance(values, list | tuple) else [values]
    need(all(type(v) is int and least <= v < 2**20 for v in items), f"{values!r} is unusual")
    return items


def interpolation_of(transform: Any) -> Any:
    """torchvision's name for the mode, or Pillow's number."""
    mode = transform.interpolation
    if isinstance(mode, str):
        need(is_v2(transform) and vision.takes_mode_names(), "its interpolation is a string")
    return getattr(mode, "value", mode)


def fill_of(transform: Any, form: Form) -> list[int]:
    """A transform's fill colour, as three bytes."""
    fills = vision.fills(transform)
    need(list(fills) == ["others"], "its fill depends on the input's type")
    fill = fills["others"]
    # Pillow takes a lone NumPy integer for a packed colour.
    need(isinstance(fill, list | tuple | int | float | None), "its fill is not a colour")
    values = list(fill) if isinstance(fill, list | tuple) else [fill or 0]
    need(len(values) in (1, form.channels), "its fill has another number of channels")
    need(all(0 <= number(value) <= 255 for value in values), "its fill is not a colour")
    return [int(value) for value in values * 3][:3]


@translates("Compose")
def _compose(transform: Any, builder: Builder) -> None:
    for member in members_of(transform):
        builder.take(member)


@translates("RandomApply")
def _random_apply(transform: Any, builder: Builder) -> None:
    steps = builder.branch(members_of(transform))
    builder.add(*maybe(transform.p, steps, or_equal=not is_v2(transform)))


def members_of(pipeline: Any) -> list[Any]:
    members = pipeline.transforms
    need(type(members) in (list, tuple, torch.nn.ModuleList), "its steps are not a list")
    return list(members)
