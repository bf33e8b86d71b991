"""Says what the user's code does with a function or an object, in the names that they know."""

import inspect
from typing import Any

import numpy as np

_VERBS = {
    "__call__": "calls",
    "__getitem__": "indexes",
    "__len__": "takes the length of",
    "__bool__": "tests",
}


def call_of(function: Any, arguments: list[Any]) -> str:
    """Such as "it calls imread()", or "it indexes its Group"."""
    if not (inspect.isroutine(function) or isinstance(function, type | np.ufunc)):
        return use_of(function, "__call__")
    name = getattr(function, "__name__", type(function).__name__)
    return use_of(arguments[0], name) if name in _VERBS and arguments else f"it calls {name}()"


def use_of(owner: Any, name: str) -> str:
    """Such as "it uses Environment.begin"."""
    if name == "__call__" and inspect.isroutine(inspect.getattr_static(owner, "__wrapped__", None)):
        return call_of(owner.__wrapped__, [])
    kind = (owner if issubclass(type(owner), type) else type(owner)).__name__
    return f"it {_VERBS[name]} its {kind}" if name in _VERBS else f"it uses {kind}.{name}"
