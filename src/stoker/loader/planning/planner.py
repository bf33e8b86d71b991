"""Picks the fastest way to make batches that is provably the same work."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any

from torch.utils.data import default_collate

from stoker.fallback import NotKnown
from stoker.loader.planning import stand_ins
from stoker.loader.planning.plan import Plan
from stoker.loader.planning.rows.known import whole_batches
from stoker.resources import Resources


def plan(dataset: Any, collate_fn: Callable[..., Any], batched: bool, resources: Resources) -> Plan:
    """Plan in the process that will fetch, after any `worker_init_fn`. Runs no user code."""
    if not batched:
        return by_sample(dataset, resources, "batch_size is None")
    if collate_fn is not default_collate:
        return by_sample(dataset, resources, "the loader has a collate_fn of its own")
    try:
        fast = whole_batches(dataset, resources)
    except NotKnown as reason:
        return by_sample(dataset, resources, str(reason))
    except Exception as error:
        return by_sample(dataset, resources, resources.tally.failed("planning", error).text)
    # Few batches need the user's code after all, so it is surveyed only when one does.
    later = cache(lambda: by_sample(dataset, resources, "").patched)
    return replace(fast, patched=lambda: later()())


def by_sample(dataset: Any, resources: Resources, reason: str) -> Plan:
    """The plan in which the user's code runs for each sample."""
    try:
        slow = stand_ins.plan(dataset, resources)
    except Exception as error:
        slow = Plan(
            notes=(f"Nothing in it is fused: {resources.tally.failed('planning', error).text}.",)
        )
    return replace(slow, notes=(f"Your code runs for each sample: {reason}.", *slow.notes))
