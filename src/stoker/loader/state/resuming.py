"""The start of an epoch from a saved state."""

import copy
import warnings
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch

from stoker.inspection.generators import (
    GLOBALS,
    mixed,
    preserved,
    reachable_generators,
    same_state,
    state_of,
)
from stoker.loader.execution.index_queue import IndexQueue
from stoker.loader.execution.jobs import FetchSpec
from stoker.loader.execution.seeding import rank
from stoker.loader.state.order import Order
from stoker.loader.state.position import Position
from stoker.loader.state.snapshot import OrderState


def open_order(order: Order, new: Position, saved: Position | None) -> tuple[Position, IndexQueue]:
    if saved is None or saved.at_iter is None:
        return new, order.start(new, None)
    saved = _for_these_workers(saved, new)
    assert saved.at_iter is not None
    if saved.between:
        return _next_epoch(order, new, saved, saved.at_iter)
    epoch, saved_epoch = order.order_state.epoch(), saved.at_iter["epoch"]
    if epoch is not None and saved_epoch is not None and epoch > saved_epoch:
        return new, order.start(new, None)
    is_as_long = None in (saved.length, new.length) or saved.length == new.length
    if not is_as_long or saved.batch_size != new.batch_size:
        _starting_over(
            f"it had {saved.length} batches of {saved.batch_size}, and now has "
            f"{new.length} of {new.batch_size}"
        )
        return new, order.start(new, None)
    queue = order.resume(saved)
    return replace(saved, rank=rank(), witness=None, seed=new.seed), queue


def for_this_rank(saved: Position, order: OrderState, worker_init_fn: Any) -> Position:
    """Less the generators' states that would make this rank draw what another one does."""
    if saved.rank == rank():
        return saved
    # Ranks that are seeded alike draw alike in an unbroken run too.
    is_alike = saved.seed == torch.initial_seed()
    saved.generators = {n: s for n, s in saved.generators.items() if is_alike and n in GLOBALS}
    if not is_alike or worker_init_fn or any(own.keys() - GLOBALS.keys() for own in saved.workers):
        saved.workers = []
    if not order.sharded:
        for snapshot in filter(None, (saved.at_iter, saved.at_first)):
            snapshot["own"] = order.seeded_as_in(snapshot)
            snapshot["shared"] = snapshot["shared"] if is_alike else {}
    return saved


def _for_these_workers(saved: Position, new: Position) -> Position:
    """A copy, less the workers' states if they are not for as many."""
    saved = copy.deepcopy(saved)
    if len(saved.workers) != len(new.workers):
        if new.workers and saved.base_seed is not None:  # Lest they repeat the first draws.
            saved.base_seed = mixed(saved.base_seed, new.rank, saved.round, saved.delivered) >> 1
        saved.workers = new.workers
    return saved


def _next_epoch(
    order: Order, new: Position, saved: Position, snapshot: dict[str, Any]
) -> tuple[Position, IndexQueue]:
    """The order that would have come next, even if the caller has not restored its generators."""
    new = _continued(new, saved)
    order.order_state.put_back(snapshot | {"epoch": saved.next_epoch})
    restored = "torch" not in unrestored(snapshot["shared"])
    queue = order.start(new, None if restored else snapshot)
    if new.generators:  # The dataset's draws follow on from the sampler's.
        shared = {name: state_of(GLOBALS[name]) for name in GLOBALS} if restored else {}
        new.generators |= shared or snapshot["shared"]
    return new, queue


def _continued(new: Position, saved: Position) -> Position:
    """The next epoch, with what lasts from the one before."""
    kept = {"base_seed": saved.base_seed, "round": saved.round, "generators": saved.generators}
    return replace(new, workers=saved.workers, **kept)  # type: ignore[arg-type]


def open_stream(new: Position, readers: int, saved: Position | None) -> Position:
    new.readers = [(0, None)] * readers
    if saved is None:
        return new
    saved, is_own = _for_these_workers(saved, new), saved.rank == rank()
    if saved.between:
        lasts = is_own and len(saved.readers) == readers
        return replace(_continued(new, saved), readers=saved.readers if lasts else new.readers)
    if len(saved.readers) != readers:
        _starting_over(f"it had {len(saved.readers)} readers of a stream, and now has {readers}")
    elif any(number and state is None for number, state in saved.readers):
        _starting_over("the stream has no state_dict() and load_state_dict() of plain data")
    elif not is_own:
        _starting_over(f"it is the place of rank {saved.rank} in a stream, and this is {rank()}")
    else:
        return saved
    return new


def _starting_over(reason: str) -> None:
    warnings.warn(f"The saved epoch starts again from its first batch: {reason}.", stacklevel=8)


def unrestored(saved: dict[str, Any]) -> dict[str, Any]:
    """The saved states of those global generators that the caller has not put back."""
    states = {name: saved[name] for name in GLOBALS.keys() & saved.keys()}
    return {n: state for n, state in states.items() if not same_state(GLOBALS[n], state)}


def generators_to_restore(spec: FetchSpec, saved: dict[str, Any]) -> dict[str, Any]:
    """With no workers. A sample is fetched if some of them are made only on first use."""
    named = reachable_generators(spec.random_parts)
    if spec.stream or all(name in named or name in GLOBALS for name in saved):
        return named
    with preserved(*named.values()), suppress(Exception):  # The first batch reports any error.
        sample = spec.dataset[0]
        spec.collate_fn([sample] if spec.batched else sample)
    return reachable_generators(spec.random_parts)
