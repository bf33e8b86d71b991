"""Lists the containers and generators that a dataset uses, in time independent of its size."""

import math
from collections import deque
from itertools import islice
from typing import Any

import numpy as np
import torch

from stoker.adapters import Adapter, adapter_for
from stoker.inspection.datasets import Part, walk
from stoker.inspection.generators import held_generators
from stoker.record import leak_sites
from stoker.record.fetch_stats import FetchStats
from stoker.record.reach import Reach, roots

MAX_CONTAINERS = 200


def container_lengths(dataset: Any) -> dict[str, int]:
    """The length of each list, dict and the like."""
    return {part.name: _length(part) for part in _containers(Reach(dataset))}


def note_growth(dataset: Any, before: dict[str, int], stats: FetchStats) -> dict[str, int]:
    """Note how each container that has grown since `before` is added to. Gives all lengths."""
    reach = Reach(dataset)
    containers = _containers(reach)
    for part in containers:
        if _length(part) > before.get(part.name, math.inf):
            stats.adding_lines[part.name], is_capped = leak_sites.of_container(part, reach)
            stats.capped = sorted({*stats.capped, *[part.name] * is_capped})
    return {part.name: _length(part) for part in containers}


def generators(dataset: Any) -> list[Part]:
    return [part for root, name in roots(dataset) for part in held_generators(root, name)]


def reseeding(dataset: Any, generator: Part) -> str:
    """The line that seeds a generator of `dataset` from `seed`, by its library's own means."""
    parts = (part for root, name in roots(dataset) for part in _with_root(root, name))
    for part in parts:
        call = _adapter_of(part.value).reseeding
        if call and generator.name.startswith((f"{part.name}.", f"{part.name}[")):
            if not hasattr(type(part.value), call.removeprefix("{}.").partition("(")[0]):
                continue  # A library's dataset holds the pipeline that has the method.
            return call.format(part.name)
    if isinstance(generator.value, np.random.Generator):
        return f"{generator.name} = np.random.default_rng(seed)"
    method = "manual_seed" if isinstance(generator.value, torch.Generator) else "seed"
    return f"{generator.name}.{method}(seed)"


def shards(dataset: Any) -> int | None:
    """Over how many workers a stream can spread itself, if its library tells."""
    counts = (_adapter_of(p.value).shards_of(p.value) for p in _with_root(dataset, "dataset"))
    return next(filter(None, counts), None)


def _with_root(root: Any, name: str) -> list[Part]:
    return [Part(name, root, None, None), *walk(root, name)]


def _adapter_of(value: Any) -> Adapter:
    return adapter_for(str(type(value).__module__).partition(".")[0]) or Adapter()


def _containers(reach: Reach) -> list[Part]:
    return list(islice((p for p in reach.parts if _holds_objects(p.value)), MAX_CONTAINERS))


def _length(part: Part) -> int:
    value = part.value
    return value.cache_info().currsize if isinstance(value, leak_sites.MEMOISED) else len(value)


def _holds_objects(value: Any) -> bool:
    if isinstance(value, leak_sites.MEMOISED):
        return True
    if isinstance(value, np.ndarray):
        return value.ndim > 0 and value.dtype.hasobject
    return isinstance(value, list | dict | set | deque | tuple)
