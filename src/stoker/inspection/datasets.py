"""Takes a dataset and its transforms apart, without running any of its code."""

import sys
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from types import CellType, FunctionType, MethodType, ModuleType
from typing import Any

from torch.utils.data import Dataset

from stoker.inspection.code import module_of

MAX_DEPTH = 10
#: A container with more items than this holds data, not structure, and is not entered.
MAX_ITEMS = 64
MAX_PARTS = 20_000


@dataclass(frozen=True)
class Part:
    """Something that a dataset holds."""

    #: As the user would spell it: `dataset.transform.transforms[2]`.
    name: str
    value: Any
    owner: Any
    #: The attribute name, index or dict key under which the owner holds it.
    key: Any


def walk(root: Any, name: str = "dataset") -> Iterator[Part]:
    """Each object that `root` holds, once, nearest first and in a repeatable order."""
    seen = {id(root)}
    queue = deque([(name, root, 0)])
    while queue and len(seen) < MAX_PARTS:
        owner_name, owner, depth = queue.popleft()
        for spelling, key, value in _members(owner):
            if id(value) in seen or value is None or type(value) in (bool, int, float, str):
                continue
            seen.add(id(value))
            yield Part(owner_name + spelling, value, owner, key)
            if depth < MAX_DEPTH:
                queue.append((owner_name + spelling, value, depth + 1))


def _members(owner: Any) -> list[tuple[str, Any, Any]]:
    kind = type(owner)
    if issubclass(kind, type | ModuleType) or module_of(kind).startswith("logging"):
        return []
    if kind is MethodType:
        return [(".__self__", "__self__", owner.__self__)]
    if kind is FunctionType:
        cells = zip(owner.__code__.co_freevars, owner.__closure__ or (), strict=True)
        return [(f".{n}", n, c.cell_contents) for n, c in cells if c != CellType()]
    if kind is partial:
        return [(f".{key}", key, getattr(owner, key)) for key in ("func", "args", "keywords")]
    members: list[tuple[str, Any, Any]] = [
        (f".{key}", key, value) for key, value in attributes(owner).items()
    ]
    limit = sys.maxsize if _holds_datasets(owner) else MAX_ITEMS
    if issubclass(kind, dict) and len(owner) <= limit:
        members += [(f"[{key!r}]", key, value) for key, value in dict.items(owner)]
    elif issubclass(kind, list | tuple) and len(owner) <= limit:
        members += [(f"[{key}]", key, value) for key, value in enumerate(owner)]
    return members


def _holds_datasets(owner: Any) -> bool:
    return type(owner) is list and bool(owner) and isinstance(owner[0], Dataset)


def attributes(owner: Any) -> dict[str, Any]:
    """An object's own attributes, without calling its `__getattr__`."""
    try:
        return dict(object.__getattribute__(owner, "__dict__"))
    except (AttributeError, TypeError):
        return {}


def runs_as(instance: Any, base: type, *methods: str) -> bool:
    """Whether `instance` is a `base` that overrides none of these methods."""
    return isinstance(instance, base) and all(
        getattr(type(instance), method, None) is getattr(base, method, None)
        and method not in attributes(instance)
        for method in methods
    )


def steps_of(transform: Any) -> list[Any] | None:
    """The steps of a pipeline such as Compose or Sequential, or None if it is not one."""
    own = attributes(transform)
    steps = own.get("transforms", own.get("_modules", {}).get("transforms"))
    if type(transform).__name__ == "Sequential" and "_modules" in own:
        steps = transform
    if isinstance(steps, list | tuple) or "_modules" in attributes(steps):
        return list(steps) if hasattr(steps, "__iter__") else None
    return None
