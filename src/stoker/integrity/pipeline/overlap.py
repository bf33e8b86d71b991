"""Shared indices and exact copies, for data of any kind."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import combinations
from typing import Any

import numpy as np

from stoker.integrity import copy_findings
from stoker.integrity.copy_findings import Member
from stoker.integrity.pipeline import limits, stored
from stoker.integrity.pipeline.samples import fields_of
from stoker.integrity.pipeline.split import Notes, Split
from stoker.integrity.pipeline.values import Sweep
from stoker.units import count


@dataclass
class Served:
    """What a split gives in an epoch."""

    split: Split
    keys: list[Any] = field(default_factory=list)
    sweep: Sweep = field(default_factory=Sweep)


def check_indices(served: list[Served], notes: Notes) -> bool:
    """Whether splits are cut from one dataset and share rows of it."""
    found = False
    for first, second in combinations(served, 2):
        if not _are_apart(first.split, second.split):
            continue
        theirs = {
            id(leaf): rows for leaf, _, rows in stored.leaves_of(first.split.dataset, first.keys)
        }
        shared = [
            second.keys[place]
            for leaf, places, rows in stored.leaves_of(second.split.dataset, second.keys)
            for place in places[np.isin(rows, theirs.get(id(leaf), []))]
        ]
        if shared:
            found = True
            notes.report(
                "leakage",
                "error" if first.split.trains or second.split.trains else "warning",
                f"{first.split.name} and {second.split.name}",
                f"{len(shared):,} of the {count(len(second.keys), 'sample')} in the second are "
                "rows of the same dataset that the first gets too.",
                "Split the indices once, with one seed, and give each loader its own part.",
                map(second.split.identify, shared),
            )
    return found


def _are_apart(first: Split, second: Split) -> bool:
    return bool(first.role and second.role and first.role != second.role)


def check_copies(served: list[Served], notes: Notes) -> None:
    groups: dict[int, list[Member]] = defaultdict(list)
    for each in served:
        split = each.split
        for key, content in _stored_digests(each) or each.sweep.digests.items():
            label = each.sweep.labels.get(key)
            groups[content].append(Member(key, split.role or split.name, label))
    copies = [members for members in groups.values() if len(members) > 1]
    # Data with few possible values repeats by nature.
    total = sum(map(len, groups.values()))
    if len(groups) > 0.3 * total:
        notes.findings += copy_findings.of_groups([(members, 1.0) for members in copies], "sample")


def _stored_digests(served: Served) -> list[tuple[Any, int]]:
    """Of all rows, where the samples are rows of one array as it is. Sweeps see only some."""
    found: list[tuple[Any, int]] = []
    keys = list(dict.fromkeys(served.keys)) if served.keys and type(served.keys[0]) is int else []
    for leaf, places, rows in stored.leaves_of(served.split.dataset, keys):
        arrays = [c for c in stored.columns_of(leaf).values() if getattr(c, "ndim", 0) > 1]
        largest = max(arrays, key=lambda array: array.nbytes, default=None)
        if largest is None or largest.nbytes > limits.SEARCHED_ARRAY_BYTES:
            return []
        table = fields_of(largest)[""]
        if not isinstance(table, np.ndarray) or table[0].nbytes < limits.DISTINCT_BYTES:
            return []
        found += ((keys[place], hash(row)) for place, row in _varied_rows(table, places, rows))
    return found


def _varied_rows(
    table: np.ndarray, places: np.ndarray, rows: np.ndarray
) -> Iterator[tuple[int, bytes]]:
    flat = table.reshape(len(table), -1)
    varied = flat.min(axis=1) != flat.max(axis=1)
    for place, row in zip(places.tolist(), rows.tolist(), strict=True):
        if varied[row]:
            yield place, flat[row].tobytes()
