"""The containers and generators that a dataset holds, at a cost that doesn't grow with it."""

from collections import deque
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch.utils import data

from stoker.anatomy import Part, walk
from stoker.randomness import held_generators
from stoker.record import keepers

MAX_CONTAINERS = 200
#: Of a ConcatDataset with more members than this, an even spread stands for all.
MAX_MEMBERS = 64


def containers(dataset: Any) -> dict[str, int]:
    """The length of each list, dict and the like."""
    return {part.name: len(part.value) for part in _containers(dataset)}


def adding_lines(dataset: Any, before: dict[str, int]) -> dict[str, list[str] | None]:
    """For each container that has grown since `before`, the line that adds to it."""
    grown = (p for p in _containers(dataset) if len(p.value) > before.get(p.name, len(p.value)))
    return {part.name: keepers.of_container(part, dataset) for part in grown}


def generators(dataset: Any) -> list[Part]:
    return [part for root, name in _roots(dataset) for part in held_generators(root, name)]


def _containers(dataset: Any) -> list[Part]:
    found = (
        part
        for root, name in _roots(dataset)
        for part in walk(root, name)
        if _holds_objects(part.value) and not isinstance(part.owner, torch.nn.Module)
    )
    return list(islice(found, MAX_CONTAINERS))


def _holds_objects(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return value.ndim > 0 and value.dtype.hasobject
    return isinstance(value, list | dict | set | deque | tuple)


def _roots(dataset: Any) -> list[tuple[Any, str]]:
    inner, name = dataset, "dataset"
    while type(inner) is data.Subset:
        inner, name = inner.dataset, f"{name}.dataset"
    count = len(inner.datasets) if type(inner) is data.ConcatDataset else 0
    if count <= MAX_MEMBERS:
        return [(dataset, "dataset")]
    spread = (count * n // MAX_MEMBERS for n in range(MAX_MEMBERS))
    return [(inner.datasets[n], f"{name}.datasets[{n}]") for n in spread]
