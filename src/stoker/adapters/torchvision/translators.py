"""Finds the translator for one of torchvision's transforms, in v1 or v2."""

import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from stoker.adapters.torchvision import colour, conversions, geometry, policies
from stoker.adapters.torchvision.attributes import TRANSLATORS, members_of, number, translates
from stoker.compat.vision import V1, V2, is_v2
from stoker.fallback import need
from stoker.inspection.datasets import attributes
from stoker.transforms import operations as ops
from stoker.transforms.form import Form

#: Each of these modules registers its transforms with `translates`.
_MODULES = colour, conversions, geometry, policies
_METHODS = ("__call__", "forward", "get_params", "make_params", "transform")


def translator_of(transform: Any) -> Callable[[Form], Sequence[ops.Operation]] | None:
    """Only torchvision's own classes have one, and only with the methods that it gave them."""
    kind = type(transform)
    home = sys.modules.get(V2 if is_v2(transform) else V1)
    if kind.__name__ not in TRANSLATORS or getattr(home, kind.__name__, None) is not kind:
        return None
    own = attributes(transform)
    for name in _METHODS:
        origin = getattr(getattr(kind, name, None), "__globals__", {}).get("__name__", "torch.")
        if name in own or not origin.startswith(("torch.", "torchvision.", "stoker.")):
            return None
    return partial(_translate, transform)


def _translate(transform: Any, form: Form) -> Sequence[ops.Operation]:
    name = type(transform).__name__
    if form.container == "image" and name != "Compose":
        need(is_v2(transform), "it is from v1, and its input is from v2")
    operations = TRANSLATORS[name](transform, form)
    if form.container == "array" and operations:
        converts = isinstance(operations[0], ops.ToContainer | ops.Nested)
        need(converts, "its input is a NumPy array")
    return operations


@translates("Compose")
def _compose(transform: Any, form: Form) -> list[ops.Operation]:
    return list(members_of(transform))


@translates("RandomApply")
def _random_apply(transform: Any, form: Form) -> list[ops.Operation]:
    return [ops.Maybe(number(transform.p), members_of(transform), or_equal=not is_v2(transform))]
