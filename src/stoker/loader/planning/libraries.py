"""Reads whole batches through the adapters' sources and collators."""

from functools import partial
from typing import Any

import numpy as np
from torch.utils.data import Subset, default_collate

from stoker import adapters
from stoker.adapters.base import Collator, Source
from stoker.adapters.base.batching import FEATURES
from stoker.columns.checked import SpotChecked
from stoker.columns.features import require_usual_tensors
from stoker.columns.guards import Guards
from stoker.columns.values import not_negative
from stoker.fallback import NotKnown, need
from stoker.inspection.wrappers import same_fetching
from stoker.loader.planning.rows import features
from stoker.loader.planning.rows.known import Known, guard_fetching, subset_rows
from stoker.resources import Resources

#: What planning meets in a dataset that is empty or broken. The ordinary way reports it.
SAMPLE_ERRORS = (LookupError, TypeError, ValueError, RuntimeError)


def known(dataset: Any, collate_fn: Any, guards: Guards, resources: Resources) -> Known | None:
    """None if no library's dataset or collator takes part. Raises NotKnown."""
    if collate_fn is default_collate:
        if (source := source_of(dataset, guards, resources)) is None:
            return None
        collator = features.default_collator(guards, resources.allocate)
    else:
        if (found := collator_of(collate_fn, guards, resources)) is None:
            raise NotKnown("the loader has a collate_fn of its own")
        collator = found
        source = source_of(dataset, guards, resources, follows=collator.layout == FEATURES)
        if source is None:
            raise NotKnown(f"stoker can't read a {type(dataset).__name__} for {collator.name}")
    need(source.layout == collator.layout, f"its samples are not for {collator.name}")
    read = SpotChecked(
        lambda rows: collator.of_columns(source.read(rows)),
        lambda rows: collate_fn(source.fetch(rows.tolist())),
        f"reading {source.name} for {collator.name}",
        source.outline + collator.outline,
        guards,
        resources.tally,
        collate_fn if collator.calls_library else None,
    )
    note = f"Whole batches are read from {source.name}, and collated as {collator.name} does."
    calls = collator.calls_library
    return Known(read, (note,), draws=calls, gathers=not calls, uses_globals=calls)


def collator_of(collate_fn: Any, guards: Guards, resources: Resources) -> Collator | None:
    found = (each.collator(collate_fn, guards, resources.allocate) for each in adapters.loaded())
    if collator := next(filter(None, found), None):
        require_usual_tensors(guards)
    return collator


def source_of(
    dataset: Any, guards: Guards, resources: Resources, follows: bool = False, key: Any = 0
) -> Source | None:
    """With `follows`, a `__getitem__` that only indexes is a source too."""
    if not same_fetching(dataset, Subset):
        found = next(
            filter(None, (each.source(dataset, guards) for each in adapters.loaded())), None
        )
        return found or (features.followed(dataset, key, guards, resources) if follows else None)
    guard_fetching(dataset, guards)
    held, at = subset_rows(dataset, key, guards, resources)
    if (inner := source_of(held, guards, resources, follows, at.example * 0)) is None:
        return None
    rows_of = partial(_rows_in, at.read)
    return inner._replace(
        read=lambda rows: inner.read(rows_of(rows)),
        fetch=lambda rows: inner.fetch(rows_of(np.array(rows)).tolist()),
    )


def _rows_in(positions: Any, rows: Any) -> Any:
    return not_negative(positions(rows))
