"""Recursion through a sample or a batch: listing its leaves, and mapping a function over them."""

import copy
import dataclasses
from collections import UserDict
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping
from itertools import islice
from typing import Any

import numpy as np
import torch
from PIL.Image import Image

from stoker.inspection.datasets import attributes

MAX_DEPTH = 6
#: A container's members, each with its spelling: `[0]`, `['label']`, `.mask`.
Members = Iterable[tuple[str, Any]]
_SCALARS = frozenset({bool, int, float, str, bytes, type(None)})
_ARRAYS = (torch.Tensor, np.ndarray, Image)


def items_of(value: Any) -> Members | None:
    """The members of a mapping, a list or a tuple. None for anything else."""
    if isinstance(value, Mapping):
        return ((f"[{key!r}]", item) for key, item in value.items())
    if isinstance(value, list | tuple):
        return ((f"[{number}]", item) for number, item in enumerate(value))
    return None


def members_of(value: Any) -> Members:
    """As `items_of`, and also the fields of a dataclass or the attributes of any other object."""
    if (items := items_of(value)) is not None:
        return items
    return ((f".{name}", item) for name, item in _fields(value).items())


def leaves(
    value: Any,
    members: Callable[[Any], Members | None] = items_of,
    *,
    path: str = "",
    max_depth: int | None = None,
    max_members: int | None = None,
) -> Iterator[tuple[str, Any]]:
    """Each leaf with its path, such as `[0]['mask']`, depth first.

    A leaf is a value for which `members` gives None. Containers that lie `max_depth` deep are
    left out, and so are a container's members after the first `max_members`.
    """
    if (found := members(value)) is None:
        yield path, value
    elif max_depth != 0:
        below = None if max_depth is None else max_depth - 1
        for spelling, member in islice(found, max_members):
            yield from leaves(
                member, members, path=path + spelling, max_depth=below, max_members=max_members
            )


def leaf_values(value: Any, max_depth: int = MAX_DEPTH) -> Iterator[Any]:
    """The leaves without their paths, found by type alone, so that none of the user's code runs.

    It enters dicts, lists, tuples and attributes. An empty or too deep container is a leaf.
    """
    items: Iterable[Any]
    if max_depth < 0 or type(value) in _SCALARS or isinstance(value, (*_ARRAYS, type)):
        items = ()
    elif isinstance(value, dict | UserDict):
        items = dict.values(value if isinstance(value, dict) else value.data)
    else:
        items = value if isinstance(value, list | tuple) else attributes(value).values()
    if not items:
        yield value
    for item in items:
        yield from leaf_values(item, max_depth - 1)


def map_leaves(value: Any, change: Callable[[Any], Any], is_leaf: Callable[[Any], bool]) -> Any:
    """A copy of the containers, of the same types, with `change` applied wherever `is_leaf`.

    `is_leaf` is asked first, so it can claim a container. Mappings, lists, tuples, dataclasses and
    objects that have a tensor as an attribute are entered. Anything else is kept as it is.
    """
    if is_leaf(value):
        return change(value)
    kind = type(value)
    if kind in _SCALARS:
        return value
    if kind is dict:
        return {key: map_leaves(part, change, is_leaf) for key, part in value.items()}
    if kind is not list and kind is not tuple and isinstance(value, Mapping):
        items = {key: map_leaves(part, change, is_leaf) for key, part in value.items()}
        return _with_items(value, items)
    if isinstance(value, list | tuple):
        parts = [map_leaves(part, change, is_leaf) for part in value]
        return kind(*parts) if hasattr(value, "_fields") else kind(parts)
    if not _holds_fields(value):
        return value
    clone = copy.copy(value)
    for name, part in _fields(value).items():
        object.__setattr__(clone, name, map_leaves(part, change, is_leaf))
    return clone


def _with_items(mapping: Any, items: dict[Any, Any]) -> Any:
    if not isinstance(mapping, MutableMapping):
        return type(mapping)(items)
    clone = copy.copy(mapping)
    for key, part in items.items():  # Some mappings forbid `update`.
        clone[key] = part
    return clone


def _holds_fields(value: Any) -> bool:
    if isinstance(value, type):
        return False
    return dataclasses.is_dataclass(value) or any(
        isinstance(part, torch.Tensor) for part in attributes(value).values()
    )


def _fields(value: Any) -> dict[str, Any]:
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return attributes(value)
