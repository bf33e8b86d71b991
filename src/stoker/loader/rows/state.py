"""Reads what a dataset holds without running its code, and notices when that is replaced."""

import builtins
import inspect
from types import FunctionType, MemberDescriptorType, MethodType, ModuleType, SimpleNamespace
from typing import Any

from stoker.loader.plan import NotKnown
from stoker.loader.rows.columns import Irregular

MISSING: Any = object()
_ORDINARY_LOOKUPS = [kind.__getattribute__ for kind in (object, ModuleType, SimpleNamespace)]


class State:
    """What a proof rests on. A loop may swap a tensor or a transform in the middle of an epoch."""

    def __init__(self) -> None:
        self._entries: dict[tuple[int, Any], tuple[Any, Any, Any]] = {}
        self._lengths: list[tuple[Any, int]] = []
        self._contents: list[tuple[list[Any], list[Any]]] = []

    def check(self) -> None:
        for holder, key, value in self._entries.values():
            if holder[key] is not value:
                raise Irregular(f"{key!r} has changed")
        for holder, length in self._lengths:
            if len(holder) != length:
                raise Irregular("a length has changed")
        for holder, values in self._contents:
            if holder != values:
                raise Irregular("a list has changed")

    def contents(self, holder: list[Any]) -> list[Any]:
        """For a list of plain values."""
        self._contents.append((holder, holder.copy()))
        return holder

    def entry(self, holder: Any, key: Any) -> Any:
        value = holder[key]
        self._entries[id(holder), key] = (holder, key, value)
        return value

    def length(self, holder: Any) -> int:
        self._lengths.append((holder, len(holder)))
        return len(holder)

    def outer_name(self, function: FunctionType, name: str) -> Any:
        """A name that the function doesn't bind itself."""
        if name in function.__code__.co_freevars:
            cells = dict(
                zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
            )
            return self.entry(_Slots(cells[name]), "cell_contents")
        if name in function.__globals__:
            return self._setting(function.__globals__, name)
        return getattr(builtins, name)

    def attribute(self, owner: Any, name: str) -> Any:
        """As Python looks it up. A property is returned as it is, for the caller to follow."""
        kind = type(owner)
        if not any(kind.__getattribute__ is lookup for lookup in _ORDINARY_LOOKUPS):
            raise NotKnown(f"{kind.__name__} has its own way of looking up attributes")
        shared = of_class(kind, name)
        if type(shared) is property:
            return shared
        if type(shared) is MemberDescriptorType:
            return self.entry(_Slots(owner), name)
        own = vars(owner) if of_class(kind, "__dict__") is not MISSING else {}
        if name in own and not inspect.isdatadescriptor(shared):
            return self._setting(own, name)
        if shared is MISSING and of_class(kind, "__getattr__") is not MISSING:
            raise NotKnown(f"{kind.__name__}.__getattr__ supplies .{name}")
        if shared is MISSING or hasattr(type(shared), "__get__"):
            return bound(shared, owner)
        return self.entry(_Slots(owner), name)

    def _setting(self, holder: dict[str, Any], name: str) -> Any:
        """Each check costs time in every batch, so modules and what they export go unchecked."""
        value = holder[name]
        is_code = type(value) is ModuleType or ("__spec__" in holder and callable(value))
        return value if is_code else self.entry(holder, name)


class _Slots:
    """Attributes that are not in a `__dict__`, as if they were."""

    def __init__(self, owner: Any) -> None:
        self.owner = owner

    def __getitem__(self, name: str) -> Any:
        return getattr(self.owner, name)


def of_class(kind: type, name: str, after: type | None = None) -> Any:
    """A class's attribute, unbound. `after` starts the search as `super()` does."""
    bases = kind.__mro__[kind.__mro__.index(after) + 1 :] if after else kind.__mro__
    return next((vars(base)[name] for base in bases if name in vars(base)), MISSING)


def bound(shared: Any, owner: Any) -> Any:
    if type(shared) is FunctionType:
        return MethodType(shared, owner)
    if type(shared) is staticmethod:
        return shared.__func__
    if shared is MISSING:
        return MISSING
    raise NotKnown(f"it uses compiled code or a descriptor of {type(owner).__name__}")
