"""Looks through Subset and ConcatDataset to the datasets that hold the samples.

A subclass of either may change what an index means, so each function takes a `Match`: the rule
for which subclasses count as the wrapper itself.
"""

import operator
from bisect import bisect_right
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from torch.utils.data import ConcatDataset, Subset

from stoker.inspection.code import package_of
from stoker.inspection.datasets import runs_as

Match = Callable[[Any, type], bool]


def exact_type(dataset: Any, wrapper: type) -> bool:
    """No subclass counts."""
    return type(dataset) is wrapper


def same_indexing(dataset: Any, wrapper: type) -> bool:
    """A subclass counts if it keeps `__getitem__`."""
    return runs_as(dataset, wrapper, "__getitem__")


def same_fetching(dataset: Any, wrapper: type) -> bool:
    """A subclass counts if it keeps both `__getitem__` and `__getitems__`."""
    names = "__getitem__", "__getitems__"
    methods = (getattr(wrapper, name) for name in names if hasattr(wrapper, name))
    return runs_as(dataset, wrapper, *names) and all(package_of(m) == "torch" for m in methods)


class LocatedRows(NamedTuple):
    """Those of the requested rows that one inner dataset holds."""

    dataset: Any
    #: Their positions in the request.
    positions: np.ndarray
    #: Their indices in `dataset`.
    rows: np.ndarray


def strip_subsets(dataset: Any, match: Match = same_indexing) -> tuple[Any, int]:
    """The first dataset that is not a Subset, and how many Subsets are around it."""
    depth = 0
    while match(dataset, Subset):
        dataset, depth = dataset.dataset, depth + 1
    return dataset, depth


def inner_datasets(dataset: Any, match: Match = same_indexing) -> Iterator[Any]:
    """Each dataset inside the wrappers, in order. A dataset that is no wrapper yields itself."""
    dataset, _ = strip_subsets(dataset, match)
    if match(dataset, ConcatDataset):
        for part in dataset.datasets:
            yield from inner_datasets(part, match)
    else:
        yield dataset


def map_datasets(dataset: Any, change: Callable[[Any], Any]) -> Any:
    """New wrappers around `change(inner)` for each inner dataset. Matches by `exact_type`."""
    if type(dataset) is Subset:
        return Subset(map_datasets(dataset.dataset, change), dataset.indices)
    if type(dataset) is ConcatDataset:
        return ConcatDataset([map_datasets(part, change) for part in dataset.datasets])
    return change(dataset)


def locate(dataset: Any, key: Any) -> tuple[Any, Any]:
    """The inner dataset that holds a sample, and its key there. Matches by `same_indexing`."""
    if same_indexing(dataset, Subset):
        inner = dataset.indices[key]
        return locate(dataset.dataset, inner.item() if hasattr(inner, "item") else inner)
    if same_indexing(dataset, ConcatDataset):
        index = operator.index(key) % len(dataset)
        which = bisect_right(dataset.cumulative_sizes, index)
        start = dataset.cumulative_sizes[which - 1] if which else 0
        return locate(dataset.datasets[which], index - start)
    return dataset, key


def locate_rows(
    dataset: Any, rows: np.ndarray, match: Match = same_indexing
) -> Iterator[LocatedRows]:
    """`locate` for many integer keys at once, grouped by inner dataset."""

    def descend(owner: Any, positions: np.ndarray, rows: np.ndarray) -> Iterator[LocatedRows]:
        if match(owner, Subset):
            yield from descend(owner.dataset, positions, np.asarray(owner.indices)[rows])
        elif match(owner, ConcatDataset):
            starts = np.array([0, *owner.cumulative_sizes])
            rows = rows.astype(np.int64) + starts[-1] * (rows < 0)
            which = np.searchsorted(starts, rows, side="right") - 1
            order = np.argsort(which, kind="stable")
            parts, firsts = np.unique(which[order], return_index=True)
            for n, chosen in zip(parts, np.split(order, firsts[1:]), strict=False):
                yield from descend(owner.datasets[n], positions[chosen], rows[chosen] - starts[n])
        else:
            yield LocatedRows(owner, positions, rows)

    return descend(dataset, np.arange(len(rows)), rows)
