"""Picks the fastest way to make batches that is provably the same work."""

from collections.abc import Callable
from typing import Any

from stoker.loader.plan import Plan, Resources


def plan(dataset: Any, collate_fn: Callable[..., Any], batched: bool, resources: Resources) -> Plan:
    """Plan in the process that will fetch, after any `worker_init_fn`. Runs no user code."""
    return Plan()
