"""Picks the fastest way to make batches that is provably the same work."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any

from torch.utils.data import default_collate

from stoker.loader import shortcuts
from stoker.loader.plan import NotKnown, Plan, Resources
from stoker.loader.rows.known import reader_for


def plan(dataset: Any, collate_fn: Callable[..., Any], batched: bool, resources: Resources) -> Plan:
    """Plan in the process that will fetch, after any `worker_init_fn`. Runs no user code."""
    try:
        if not batched:
            raise NotKnown("batch_size is None")
        if collate_fn is not default_collate:
            raise NotKnown("the loader has a collate_fn of its own")
        read, notes = reader_for(dataset, resources)
    except NotKnown as reason:
        slow = shortcuts.plan(dataset, resources)
        return replace(slow, notes=(f"Your code runs for each sample: {reason}.", *slow.notes))
    # Few batches need the user's code after all, so it is surveyed only when one does.
    later = cache(lambda: shortcuts.plan(dataset, resources).shortcuts)
    return Plan(read, lambda: later()(), tuple(notes))
