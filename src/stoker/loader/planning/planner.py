"""Picks the fastest way to make batches that is provably the same work."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any

import torch
from torch.utils.data import default_collate

from stoker.columns.guards import Guards
from stoker.columns.snapshot import Snapshot
from stoker.columns.values import is_private, not_negative
from stoker.fallback import NotKnown
from stoker.loader import limits
from stoker.loader.planning import libraries, shortcuts, stand_ins
from stoker.loader.planning.plan import Plan
from stoker.loader.planning.rows.known import default_collated
from stoker.resources import Resources


def plan(dataset: Any, collate_fn: Callable[..., Any], batched: bool, resources: Resources) -> Plan:
    """Plan in the process that will fetch, after any `worker_init_fn`. Runs no user code."""
    if not batched:
        slow = by_sample(dataset, resources, "batch_size is None", collate_fn)
        return replace(slow, fetch=None, collate=None)
    guards = Guards()
    try:
        fast = whole_batches(dataset, resources, collate_fn, guards)
    except NotKnown as reason:
        slow = by_sample(dataset, resources, str(reason), collate_fn)
        return replace(slow, is_current=guards.is_current)
    except Exception as error:
        return by_sample(
            dataset, resources, resources.tally.failed("planning", error).text, collate_fn
        )
    # Few batches need the user's code after all, so it is surveyed only when one does.
    later = cache(lambda: by_sample(dataset, resources, "", collate_fn).patched)
    return replace(fast, patched=lambda: later()())


def snapshot(dataset: Any, collate_fn: Callable[..., Any], resources: Resources) -> Plan | None:
    """A plan whose batches no later edit can change, if there is one."""
    try:
        return whole_batches(dataset, resources, collate_fn, Snapshot(limits.COPY_BYTES))
    except Exception:  # Workers then do the work, and count any failure that nobody foresaw.
        return None


def whole_batches(
    dataset: Any,
    resources: Resources,
    collate_fn: Any = default_collate,
    guards: Guards | None = None,
) -> Plan:
    """A plan that builds no sample. Raises NotKnown."""
    guards = guards or Guards()
    try:
        known = libraries.known(dataset, collate_fn, guards, resources)
        known = known or default_collated(dataset, guards, resources)
    except libraries.SAMPLE_ERRORS as error:
        raise NotKnown(f"its first sample raises {type(error).__name__}") from error
    fields = known.read
    return Plan(
        lambda rows: fields(not_negative(rows)),
        notes=tuple(dict.fromkeys(known.notes)),
        is_current=guards.is_current,
        is_intact=guards.is_intact,
        draws=known.draws,
        light=known.light and resources.ahead > 0 and all(map(is_private, guards.arrays)),
        gathers=known.gathers,
        uses_globals=known.uses_globals,
        borrows=torch.Tensor in map(type, guards.arrays),
    )


def by_sample(dataset: Any, resources: Resources, reason: str, collate_fn: Any) -> Plan:
    """The plan in which the user's code runs for each sample."""
    try:
        slow = stand_ins.plan(dataset, resources, collate_fn)
        slow = shortcuts.added(slow, dataset, collate_fn, resources)
    except Exception as error:
        slow = Plan(
            notes=(f"Nothing in it is fused: {resources.tally.failed('planning', error).text}.",)
        )
    return replace(slow, notes=(f"Your code runs for each sample: {reason}.", *slow.notes))
