"""What a dataset's fetches can reach: what it holds, and the globals that the user's code names."""

from collections import ChainMap, deque
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

import torch
from torch.utils import data

from stoker.inspection.code import is_user_file
from stoker.inspection.datasets import Part, walk
from stoker.inspection.wrappers import exact_type, strip_subsets

#: Of a ConcatDataset with more members than this, an even spread stands for all.
MAX_MEMBERS = 64
MAX_FUNCTIONS = 300


class Reach:
    def __init__(self, dataset: Any) -> None:
        #: The dataset's own come first.
        self.parts: list[Part] = []
        #: The user's, but for `__init__`.
        self.functions: dict[FunctionType, None] = {}
        self._seen: set[int] = set()
        self._owners: dict[Any, Any] = {}
        self._pending: deque[Any] = deque()
        for root, name in roots(dataset):
            self._enter(Part(name, root, None, None))
        while self._pending and len(self.functions) < MAX_FUNCTIONS:
            owner = self._pending.popleft()
            for function in own_functions(owner):
                self.functions[function] = None
                for part in _named_by(function, owner):
                    self._enter(part)

    def _enter(self, root: Part) -> None:
        if id(root.value) in self._seen:
            return
        # A model or a trainer in a global is no part of the dataset.
        is_entered = root.owner is None or not isinstance(root.value, torch.nn.Module)
        for part in (root, *(walk(root.value, root.name) if is_entered else ())):
            value = part.value
            if id(value) not in self._seen and not isinstance(part.owner, torch.nn.Module):
                self._seen.add(id(value))
                self.parts.append(part)
                kind = value.__code__ if type(value) is FunctionType else _class_of(value)
                if kind not in self._owners:
                    self._owners[kind] = value
                    self._pending.append(value)


def own_functions(owner: Any) -> Iterator[FunctionType]:
    """`owner` if it is the user's function, and the methods that they wrote, except `__init__`."""
    return (f for f in functions_of(owner) if is_user_file(f.__code__.co_filename))


def functions_of(owner: Any) -> Iterator[FunctionType]:
    members = (member for kind in _class_of(owner).__mro__ for member in vars(kind).values())
    for member in (owner, *members):
        function = member.__func__ if type(member) in (staticmethod, classmethod) else member
        if type(function) is FunctionType and function.__name__ != "__init__":
            yield function


def _class_of(value: Any) -> type:
    return value if issubclass(type(value), type) else type(value)


def _named_by(function: FunctionType, owner: Any) -> Iterator[Part]:
    """Globals, class attributes, and the members of the user's own modules."""
    scope = ChainMap(function.__globals__, *map(vars, _class_of(owner).__mro__))  # type: ignore[arg-type]
    names = _names(function.__code__)
    for name in filter(scope.__contains__, names):
        value = scope[name]
        if not issubclass(type(value), ModuleType):
            yield Part(name, value, function, name)
        elif (file := vars(value).get("__file__")) and is_user_file(file):
            members = filter(vars(value).__contains__, names)
            yield from (Part(f"{name}.{key}", vars(value)[key], function, key) for key in members)


def _names(code: CodeType) -> list[str]:
    inner = (_names(part) for part in code.co_consts if type(part) is CodeType)
    return list(dict.fromkeys(sum(inner, list(code.co_names))))


def roots(dataset: Any) -> list[tuple[Any, str]]:
    """The datasets to search, each with its name."""
    inner, depth = strip_subsets(dataset, exact_type)
    name = "dataset" + ".dataset" * depth
    count = len(inner.datasets) if type(inner) is data.ConcatDataset else 0
    if count <= MAX_MEMBERS:
        return [(dataset, "dataset")]
    spread = (count * n // MAX_MEMBERS for n in range(MAX_MEMBERS))
    return [(inner.datasets[n], f"{name}.datasets[{n}]") for n in spread]
