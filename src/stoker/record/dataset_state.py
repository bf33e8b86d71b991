"""Lists the containers and generators that a dataset holds, in time independent of its size."""

import math
from collections import ChainMap, deque
from collections.abc import Iterator
from itertools import islice
from types import FunctionType
from typing import Any

import numpy as np
import torch
from torch.utils import data

from stoker.inspection.datasets import Part, walk
from stoker.inspection.generators import held_generators
from stoker.inspection.wrappers import exact_type, strip_subsets
from stoker.record import leak_sites
from stoker.record.fetch_schema import SourceLine

MAX_CONTAINERS = 200
#: Of a ConcatDataset with more members than this, an even spread stands for all.
MAX_MEMBERS = 64


def container_lengths(dataset: Any) -> dict[str, int]:
    """The length of each list, dict and the like."""
    return {part.name: _length(part) for part in _containers(dataset)}


def adding_lines(dataset: Any, before: dict[str, int]) -> dict[str, SourceLine | None]:
    """For each container that has grown since `before`, the line that adds to it."""
    grown = (p for p in _containers(dataset) if _length(p) > before.get(p.name, math.inf))
    return {part.name: leak_sites.of_container(part, dataset) for part in grown}


def generators(dataset: Any) -> list[Part]:
    return [part for root, name in _roots(dataset) for part in held_generators(root, name)]


def _containers(dataset: Any) -> list[Part]:
    return list(islice((p for p in _parts(dataset) if _holds_objects(p.value)), MAX_CONTAINERS))


def _parts(dataset: Any) -> Iterator[Part]:
    """What the dataset holds, and then the globals and class attributes that its code names."""
    owners: dict[Any, Any] = {}
    for root, name in _roots(dataset):
        owners[type(root)] = root
        for part in walk(root, name):
            if not isinstance(part.owner, torch.nn.Module):
                is_function = type(part.value) is FunctionType
                owners[part.value.__code__ if is_function else type(part.value)] = part.value
                yield part
    for owner in owners.values():
        for function in leak_sites.own_functions(owner):
            scope = ChainMap(function.__globals__, *map(vars, type(owner).__mro__))  # type: ignore[arg-type]
            used = (name for name in function.__code__.co_names if name in scope)
            yield from (Part(name, scope[name], function, name) for name in used)


def _length(part: Part) -> int:
    value = part.value
    return value.cache_info().currsize if isinstance(value, leak_sites.MEMOISED) else len(value)


def _holds_objects(value: Any) -> bool:
    if isinstance(value, leak_sites.MEMOISED):
        return value.cache_info().maxsize is None
    if isinstance(value, np.ndarray):
        return value.ndim > 0 and value.dtype.hasobject
    return isinstance(value, list | dict | set | deque | tuple)


def _roots(dataset: Any) -> list[tuple[Any, str]]:
    """The datasets to search, each with its name."""
    inner, depth = strip_subsets(dataset, exact_type)
    name = "dataset" + ".dataset" * depth
    count = len(inner.datasets) if type(inner) is data.ConcatDataset else 0
    if count <= MAX_MEMBERS:
        return [(dataset, "dataset")]
    spread = (count * n // MAX_MEMBERS for n in range(MAX_MEMBERS))
    return [(inner.datasets[n], f"{name}.datasets[{n}]") for n in spread]
