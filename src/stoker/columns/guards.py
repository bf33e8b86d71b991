"""Reads what a dataset holds without running its code, and notices when that changes.

Note [Guards]. With no workers a dataset is live, so a proof holds only while all that it has looked
at stays as it was: each name, present or absent; each short list or dict; where each array lies;
and the values of each small array. A large array's values are never used ahead of their batch.
"""

import builtins
import ctypes
import inspect
from collections.abc import Callable, Container, Iterable, Mapping
from functools import partial
from operator import call, eq, is_
from types import FunctionType, MemberDescriptorType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import torch

from stoker.columns.values import ARRAYS, SMALL_ARRAY
from stoker.fallback import NotKnown, need
from stoker.inspection.naming import use_of

MISSING: Any = object()
#: A longer list or dict is only ever indexed, for each batch anew.
SHORT_CONTAINER = 64
#: Each guard costs time in every batch.
MAX_GUARDS = 5_000
_ORDINARY_LOOKUPS = [kind.__getattribute__ for kind in (object, ModuleType, SimpleNamespace)]
_IMMUTABLE_TYPE = 1 << 8


class Guards:
    """What a proof rests on. See Note [Guards]."""

    #: Whether reads see the edits that are made to large arrays and long lists.
    is_live = True

    def __init__(self) -> None:
        #: Functions with the very object that each gave, and functions with an equal one.
        self._same: tuple[list[Callable[[], Any]], list[Any]] = [], []
        self._equal: tuple[list[Callable[[], Any]], list[Any]] = [], []
        self._seen: dict[Any, Any] = {}
        #: The arrays and tensors that it has met.
        self.arrays: list[Any] = []

    def is_current(self) -> bool:
        return self.is_intact(*self._same)

    def is_intact(self, getters: Iterable[Any] = (), objects: Iterable[Any] = ()) -> bool:
        """Whether nothing was changed in place. A name may have been bound to another object."""
        functions, values = self._equal
        try:
            same = all(map(is_, map(call, getters), objects))
            # It stops at the first change: to read the map of a file that has shrunk is fatal.
            return same and all(map(eq, map(call, functions), values))
        except (LookupError, AttributeError, ValueError):  # It has been deleted.
            return False

    def same(self, get: Callable[[], Any]) -> Any:
        """What `get` gives, which must remain that object."""
        return self._guard(self._same, get)

    def equal(self, get: Callable[[], Any]) -> Any:
        """What `get` gives, which must remain equal."""
        return self._guard(self._equal, get)

    def _guard(self, guards: tuple[list[Any], list[Any]], get: Callable[[], Any]) -> Any:
        if len(guards[0]) >= MAX_GUARDS:
            raise NotKnown("it depends on too many values")
        value = get()
        guards[0].append(get)
        guards[1].append(value)
        return value

    def _is_new(self, key: Any, holder: Any) -> bool:
        is_new = key not in self._seen
        self._seen[key] = holder  # Kept, so that its id is not used again.
        return is_new

    def watch(self, value: Any, made: Container[int] = ()) -> None:
        """Guard the contents of a value that is the same for all samples.

        `made` has the ids of containers that each sample makes for itself.
        """
        kind = type(value)
        if kind in ARRAYS and self._is_new(id(value), value):
            self._watch_array(value)
        elif kind in (list, dict, tuple) and len(value) <= SHORT_CONTAINER:
            if id(value) in made or not self._is_new(id(value), value):
                return
            if kind is not tuple:
                self.equal(partial(_identities, value))
                self._seen[id(value), "items"] = value.copy()
            for item in value.values() if kind is dict else value:
                if type(item) in (list, dict, tuple):
                    self.watch(item, made)

    def kept(self, value: Any, made: Container[int] = ()) -> Any:
        """An array or a container, as reads are to use it."""
        return value

    def _watch_array(self, array: Any) -> None:
        self.arrays.append(array)
        if type(array) is torch.Tensor:
            if array.layout != torch.strided or array.is_nested:
                raise NotKnown("a tensor is sparse, nested or quantized")
            self.equal(partial(_tensor_layout, array))
        else:
            self.equal(partial(_array_layout, array))
        if np.prod(array.shape) <= SMALL_ARRAY:
            self.equal(partial(_values, array))

    def lookup(self, holder: Mapping[Any, Any], key: Any) -> Any:
        """`holder[key]`, or MISSING."""
        return self._lookup(holder, key, holder)

    def _lookup(self, holder: Mapping[Any, Any], key: Any, owner: Any) -> Any:
        get = partial(holder.get, key, MISSING)
        return self.same(get) if self._is_new((id(owner), key), owner) else get()

    def entry(self, holder: Any, key: Any) -> Any:
        """An item of a list or dict."""
        get = partial(holder.__getitem__, key)
        return self.same(get) if self._is_new((id(holder), key), holder) else get()

    def length(self, holder: Any) -> int:
        return self.equal(holder.__len__)

    def outer_name(self, function: FunctionType, name: str) -> Any:
        """A name that the function doesn't bind itself."""
        if name in function.__code__.co_freevars:
            cell = (function.__closure__ or ())[function.__code__.co_freevars.index(name)]
            return self.same(partial(getattr, cell, "cell_contents"))
        value = self.lookup(function.__globals__, name)
        return self.entry(vars(builtins), name) if value is MISSING else value

    def of_class(self, kind: type, name: str, after: type | None = None) -> Any:
        """A class's attribute, unbound. `after` starts the search as `super()` does."""
        for base in kind.__mro__[kind.__mro__.index(after) + 1 :] if after else kind.__mro__:
            if base.__flags__ & _IMMUTABLE_TYPE:
                found = vars(base).get(name, MISSING)
            else:
                found = self._lookup(vars(base), name, base)
            if found is not MISSING:
                return found
        return MISSING

    def class_of(self, owner: Any) -> type:
        get = partial(type, owner)
        is_fixed = type(owner).__flags__ & _IMMUTABLE_TYPE
        return get() if is_fixed or not self._is_new((id(owner), type), owner) else self.same(get)

    def _namespace(self, owner: Any) -> Any:
        get = partial(vars, owner)
        is_dict = type(get()) is dict
        return self.same(get) if is_dict and self._is_new((id(owner), vars), owner) else get()

    def attribute(self, owner: Any, name: str) -> Any:
        """As Python looks it up. A property is returned as it is, for the caller to follow."""
        kind = self.class_of(owner)
        if not any(kind.__getattribute__ is lookup for lookup in _ORDINARY_LOOKUPS):
            raise NotKnown(use_of(owner, name))
        shared = self.of_class(kind, name)
        if type(shared) is property:
            return shared
        if type(shared) is MemberDescriptorType:
            return self.same(partial(getattr, owner, name))
        own = {} if of_class(kind, "__dict__") is MISSING else self._namespace(owner)
        if (
            not inspect.isdatadescriptor(shared)
            and (value := self.lookup(own, name)) is not MISSING
        ):
            return value
        if shared is MISSING and of_class(kind, "__getattr__") is not MISSING:
            raise NotKnown(f"it gets .{name} from {kind.__name__}.__getattr__")
        if shared is MISSING or hasattr(type(shared), "__get__"):
            return bound(shared, owner, name)
        return shared

    def default_tensors(self) -> torch.dtype:
        """The dtype of new tensors, which must be on the CPU."""
        need(torch.get_default_device().type == "cpu", "torch's default device is not the CPU")
        return self.same(torch.get_default_dtype)

    def attributes(self, owner: Any, names: str) -> list[Any]:
        """Attributes that a library's object is expected to hold. The names are apart by spaces."""
        values = [self.attribute(owner, name) for name in names.split()]
        for name, value in zip(names.split(), values, strict=True):
            is_held = value is not MISSING and type(value) is not property
            need(is_held, f"{type(owner).__name__} doesn't hold .{name}")
        return values

    def require(self, owner: Any, home: str, names: str) -> None:
        """These functions of an object, class or module must be the ones that `home` defines."""
        is_class = isinstance(owner, type)
        for name in names.split():
            found = self.of_class(owner, name) if is_class else self.attribute(owner, name)
            function = found.fget if type(found) is property else getattr(found, "__func__", found)
            short = f"{home.rpartition('.')[2]}.{name}"
            need(origin(function) == f"{home}.{name}", f"{short} is overridden or replaced")


def origin(function: object) -> str | None:
    """Where a Python function was really defined, whatever name a wrapper has taken."""
    if type(function) is not FunctionType:
        return None
    return f"{function.__globals__.get('__name__')}.{function.__code__.co_qualname}"


def _identities(container: Any) -> list[Any]:
    if type(container) is dict:
        return [*container, *map(id, container.values())]
    return list(map(id, container))


def _tensor_layout(tensor: torch.Tensor) -> tuple[Any, ...]:
    return tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype, tensor.requires_grad


def _array_layout(array: Any) -> tuple[Any, ...]:
    return array.shape, array.strides, array.dtype


def _values(array: Any) -> Any:
    if type(array) is not torch.Tensor:
        return array.tobytes()
    if array.is_cpu and array.is_contiguous():
        return ctypes.string_at(array.data_ptr(), array.nbytes)
    return repr(array.tolist())  # As text, a NaN equals itself.


def of_class(kind: type, name: str) -> Any:
    """A class's attribute, unbound and unguarded."""
    return next((vars(base)[name] for base in kind.__mro__ if name in vars(base)), MISSING)


def bound(shared: Any, owner: Any, name: str) -> Any:
    if type(shared) is FunctionType:
        return MethodType(shared, owner)
    if type(shared) is staticmethod:
        return shared.__func__
    if shared is MISSING:
        return MISSING
    raise NotKnown(use_of(owner, name))
