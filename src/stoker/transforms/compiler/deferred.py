"""Values that only compiled code uses. See Note [No Numba after the first run]."""

from collections.abc import Callable
from importlib import import_module
from types import FunctionType
from typing import Any

from stoker.computed_once import computed_once


class Deferred:
    """A function or a value of one of the modules here, or what it gives for these arguments."""

    def __init__(self, module: str, name: str, *arguments: Any) -> None:
        self._module, self._name, self._arguments = module, name, arguments

    @computed_once
    def value(self) -> Any:
        found = getattr(import_module(f"{__package__}.{self._module}"), self._name)
        return found(*self._arguments) if self._arguments else found


def names_of(module: str) -> Callable[[str], Any]:
    """A module's `__getattr__`, through which kernels import that module's intrinsics."""

    def deferred(name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return Deferred(module, name)

    return deferred


def resolved(function: Any) -> Any:
    """A copy of the function that sees what each `Deferred` among its globals stands for."""
    names = dict(function.__globals__)
    for name in function.__code__.co_names:
        if type(names.get(name)) is Deferred:
            names[name] = names[name].value
    copy = FunctionType(function.__code__, names, function.__name__, function.__defaults__)
    copy.__qualname__ = function.__qualname__
    return copy
