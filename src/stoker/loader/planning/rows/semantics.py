"""What Python's operations mean for constants, columns and the objects that a dataset holds."""

import inspect
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from types import FunctionType, MethodType
from typing import Any

import numpy as np
import torch

from stoker import adapters
from stoker.adapters.base import Tables
from stoker.columns.guards import MISSING, SHORT_CONTAINER, Guards, bound, of_class, origin
from stoker.columns.operations import MAX_FIELDS, is_plain, subscript, unpacked
from stoker.columns.values import ARRAYS, CONTAINERS, SCALARS, Column, Index, example_of, varies
from stoker.fallback import NotKnown, need
from stoker.inspection.code import module_of
from stoker.inspection.datasets import runs_as
from stoker.inspection.naming import call_of
from stoker.loader.planning.rows import calls, files, pictures
from stoker.loader.planning.rows.draws import Draws, is_draw
from stoker.resources import Resources


@dataclass(frozen=True)
class Super:
    owner: Any
    after: type


class Semantics:
    def __init__(self, guards: Guards, resources: Resources, run: Callable[..., Any]) -> None:
        self.guards, self._resources, self._run = guards, resources, run
        self._tables = [tables for each in adapters.loaded() if (tables := each.tables())]
        #: Containers that the function made itself, by id: the only things that it may change.
        self._made: dict[int, Any] = {}
        self.draws = Draws()

    def _tables_of(self, value: Any) -> Tables | None:
        return next((tables for tables in self._tables if tables.owns(value)), None)

    def made(self, container: Any) -> Any:
        self._made[id(container)] = container
        return container

    def watch(self, value: Any) -> None:
        self.guards.watch(value, self._made)

    def kept(self, value: Any) -> Any:
        """A value that is the same for all samples, as reads are to use it."""
        need(self.guards.is_live or not self._tables_of(value), "a table can't be copied")
        return self.guards.kept(value, self._made)

    def store(self, container: Any, key: Any, value: Any) -> None:
        if id(container) not in self._made or type(key) not in (str, int):
            raise NotKnown("it changes something that the dataset holds")
        container[key] = value

    def attribute(self, owner: Any, name: str) -> Any:
        owner = self._unwrapped(owner)
        if type(owner) is Super:
            shared = self.guards.of_class(type(owner.owner), name, owner.after)
            value = bound(shared, owner.owner, name)
        elif tables := self._tables_of(owner):
            value = tables.attribute(owner, name, self.guards)
        elif isinstance(owner, pictures.Opened | pictures.Picture) and name == "convert":
            value = MethodType(pictures.convert, owner)
        elif varies(owner) or type(owner) in CONTAINERS | ARRAYS or is_plain(owner):
            value = calls.attribute(owner, name)
        else:
            value = self.guards.attribute(owner, name)
        if value is MISSING:
            raise NotKnown(f"{type(owner).__name__} has no attribute {name}")
        return self.call(value.fget, [owner], {}) if type(value) is property else value

    def subscript(self, owner: Any, key: Any) -> Any:
        owner = self._unwrapped(owner)
        if tables := self._tables_of(owner):
            return tables.subscript(owner, key, self.guards)
        if type(owner) in (list, dict) and not varies(key):
            if type(key) in SCALARS:
                return owner[key] if id(owner) in self._made else self.guards.entry(owner, key)
            need(len(owner) <= SHORT_CONTAINER, "it takes a part of a long list or dict")
        if varies(owner) or type(owner) in CONTAINERS | ARRAYS or is_plain(owner):
            return subscript(owner, key)
        return self._special(owner, "__getitem__", key)

    def elements(self, value: Any) -> list[Any]:
        """What iterating gives."""
        value = self._unwrapped(value)
        if isinstance(value, Column):
            return unpacked(value)
        if type(value) not in (*CONTAINERS, range, torch.Size) or len(value) > MAX_FIELDS:
            raise NotKnown(f"it loops over a long sequence, or a {type(value).__name__}")
        if type(value) is tuple:
            return list(value)
        count = self._length(value)
        self.watch(value)
        return (
            list(value) if type(value) is dict else [self.subscript(value, i) for i in range(count)]
        )

    def truth(self, value: Any) -> bool:
        if isinstance(value, pictures.Picture | pictures.Opened):
            return True
        if varies(value):
            raise NotKnown("it branches on a value that differs by sample")
        if type(value) in CONTAINERS or runs_as(value, torch.nn.Sequential, "__len__"):
            return self._length(value) > 0
        if is_plain(value):
            return bool(value)
        if self.guards.of_class(type(value), "__bool__") is not MISSING:
            return self.truth(self._special(value, "__bool__"))
        return self.guards.of_class(type(value), "__len__") is MISSING or self._length(value) > 0

    def call(self, function: Any, arguments: list[Any], keywords: dict[str, Any]) -> Any:
        if type(function) is calls.Method:
            return self._call_method(function, arguments, keywords)
        if tables := self._tables_of(function):
            return tables.call(function, arguments, keywords)
        if is_draw(function):
            return self.draws.column(function, arguments, keywords)
        if type(function) is MethodType:
            return self.call(function.__func__, [function.__self__, *arguments], keywords)
        if rule := self._rule_for(function):
            need(_takes(rule, arguments, keywords), f"{call_of(function, [])} with these arguments")
            return rule(*arguments, **keywords)
        if calls.is_known(function):
            need(arguments, f"{call_of(function, [])} with no positional argument")
            if function in (np.array, np.asarray) and (tables := self._tables_of(arguments[0])):
                arguments = [tables.as_array(arguments[0]), *arguments[1:]]
            return calls.call_function(function, arguments, keywords)
        if type(function) is FunctionType:
            return self._run(function, arguments, keywords)
        if _is_users(type(function)) and not keywords:
            return self._special(function, "__call__", *arguments)
        is_transform = _is_transform(type(function)) and len(arguments) == 1 and not keywords
        if is_transform and pictures.is_image(arguments[0]):
            return pictures.transformed(arguments[0], function, self._resources, self.guards)
        raise NotKnown(call_of(function, arguments))

    def _rule_for(self, function: Any) -> Callable[..., Any] | None:
        rules: list[tuple[Any, Callable[..., Any]]] = [
            (len, self._length),
            (isinstance, _is_instance),
            (torch.is_tensor, lambda value: _is_instance(value, torch.Tensor)),
            (hasattr, lambda owner, name: self._held(owner, name) is not MISSING),
            (getattr, self._attribute_or),
            (tuple, lambda values: tuple(self.elements(values))),
            (list, lambda values: self.made(self.elements(values))),
            (dict, lambda **fields: self.made(fields)),
            (zip, lambda *all_, **how: tuple(zip(*map(self.elements, all_), **how))),  # noqa: B905
            (enumerate, lambda values: tuple(enumerate(self.elements(values)))),
            (super, lambda after, owner: Super(owner, after)),
            (np.memmap, partial(files.memmap, self.guards)),
            (np.load, partial(files.load, self.guards)),
            (open, pictures.open_file),
            (pictures.convert, pictures.convert),
        ]
        found = (rule for known, rule in rules if known is function)
        return next(found, pictures.FUNCTIONS.get(origin(function)))

    def _call_method(self, method: calls.Method, arguments: list[Any], keywords: Any) -> Any:
        owner, name = method.owner, method.name
        if type(owner) is dict and name in ("keys", "values", "items") and not arguments:
            fields = {key: self.subscript(owner, key) for key in self.elements(owner)}
            return tuple(getattr(fields, name)())
        if type(owner) is list and name == "append" and id(owner) in self._made:
            return owner.append(*arguments)
        return calls.call_method(method, arguments, keywords)

    def _held(self, owner: Any, name: str) -> Any:
        if varies(owner):
            raise NotKnown("it asks what attributes a sample has")
        return self.guards.attribute(owner, name)

    def _attribute_or(self, owner: Any, name: str, default: Any = MISSING) -> Any:
        absent = default is not MISSING and self._held(owner, name) is MISSING
        return default if absent else self.attribute(owner, name)

    def _length(self, value: Any) -> Any:
        if varies(value):
            return calls.call_function(len, [value], {})
        if type(value) in (list, dict) and id(value) not in self._made:
            return self.guards.length(value)
        if tables := self._tables_of(value):
            return tables.attribute(value, "shape", self.guards)[0]
        if runs_as(value, torch.nn.Sequential, "__len__"):
            return self.guards.length(value)
        if type(value) in CONTAINERS | ARRAYS or is_plain(value):
            return len(value)
        return self._special(value, "__len__")

    def _special(self, owner: Any, name: str, *arguments: Any) -> Any:
        method = bound(self.guards.of_class(self.guards.class_of(owner), name), owner, name)
        if method is MISSING:
            raise NotKnown(f"{type(owner).__name__} has no {name}")
        return self.call(method, list(arguments), {})

    def _unwrapped(self, value: Any) -> Any:
        """A tokenizer's output is a dict in all but type."""
        tokenization = sys.modules.get("transformers.tokenization_utils_base")
        if tokenization and type(value) is tokenization.BatchEncoding:
            return self.kept(self.guards.attribute(value, "data"))
        return value


def _is_transform(kind: type) -> bool:
    return issubclass(kind, torch.nn.Module) or module_of(kind).startswith("torchvision")


def _is_users(kind: type) -> bool:
    is_python = type(of_class(kind, "__call__")) in (FunctionType, staticmethod)
    return is_python and not _is_transform(kind)


def _takes(rule: Callable[..., Any], arguments: list[Any], keywords: dict[str, Any]) -> bool:
    try:
        inspect.signature(rule).bind(*arguments, **keywords)
    except TypeError:
        return False
    return True


def _is_instance(value: Any, kinds: Any) -> bool:
    if not varies(value) and type(value) not in CONTAINERS and not is_plain(value):
        raise NotKnown(f"it tests the type of a {type(value).__name__}")
    example = example_of(value)
    answer = isinstance(example, kinds)
    # A sampler may give either type of key, and the proof has to hold for both.
    if (
        isinstance(value, Index)
        and type(example) is int
        and isinstance(np.int64(0), kinds) != answer
    ):
        raise NotKnown("it tells an int from a numpy.int64")
    return answer
