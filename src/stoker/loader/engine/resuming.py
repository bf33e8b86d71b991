"""`state_dict()`, and the start of an epoch from one."""

import copy
import warnings
from dataclasses import dataclass, replace
from typing import Any

import torch

from stoker.loader.engine.feed import Feed
from stoker.loader.engine.order import Order, checksum
from stoker.loader.engine.position import Position
from stoker.loader.engine.seeding import rank
from stoker.loader.engine.settings import Settings
from stoker.loader.engine.snapshot import Sources


@dataclass(frozen=True)
class Bookmark:
    """The latest epoch. It outlives its iterator, and holds no worker."""

    position: Position
    settings: Settings
    sources: Sources | None = None
    feed: Feed | None = None

    def saved(self) -> dict[str, Any]:
        now = self.position
        if now.between or (now.length is not None and now.delivered >= now.length):
            after = Position(between=True, at_iter=self.sources.take() if self.sources else None)
            if self.settings.persistent:
                after.base_seed, after.round = now.base_seed, now.round + 1
            return after.saved()
        readers = [(n, state() if callable(state) else state) for n, state in now.readers]
        now = replace(now, readers=readers)
        if self.sources and self.feed:
            now.at_first = now.at_first or self.sources.generators()
            if self.feed.last and (check := checksum(self.feed.last[1])) is not None:
                now.witness = self.feed.last[0], check
        return now.saved()


def open_order(order: Order, new: Position, saved: Position | None) -> tuple[Position, Feed]:
    if saved is None or saved.at_iter is None:
        return new, order.start(new, None)
    saved = copy.deepcopy(saved)
    assert saved.at_iter is not None
    if saved.between:
        return new, _next_epoch(order, new, saved, saved.at_iter)
    epoch, saved_epoch = order.sources.epoch(), saved.at_iter["epoch"]
    if epoch is not None and saved_epoch is not None and epoch > saved_epoch:
        return new, order.start(new, None)
    if (saved.length, saved.batch_size) != (new.length, new.batch_size):
        _starting_over(
            f"it had {saved.length} batches of {saved.batch_size}, and now has "
            f"{new.length} of {new.batch_size}"
        )
        return new, order.start(new, None)
    feed = order.resume(saved)
    saved.rank, saved.witness = rank(), None
    return saved, feed


def _next_epoch(order: Order, new: Position, saved: Position, snapshot: dict[str, Any]) -> Feed:
    """The order that would have come next, even if the caller has not restored its generators."""
    new.base_seed, new.round = saved.base_seed, saved.round
    order.sources.put_back(snapshot | {"epoch": None})
    restored = torch.equal(snapshot["shared"]["torch"], torch.get_rng_state())
    return order.start(new, None if restored else snapshot)


def open_stream(new: Position, readers: int, saved: Position | None) -> Position:
    new.readers = [(0, None)] * readers
    if saved is None:
        return new
    if saved.between:
        return replace(new, base_seed=saved.base_seed, round=saved.round)
    if len(saved.readers) != readers:
        _starting_over(f"it had {len(saved.readers)} readers of a stream, and now has {readers}")
    elif any(number and state is None for number, state in saved.readers):
        _starting_over("the stream has no state_dict() and load_state_dict() of plain data")
    elif saved.rank != rank():
        _starting_over(f"it is the place of rank {saved.rank} in a stream, and this is {rank()}")
    else:
        return copy.deepcopy(saved)
    return new


def _starting_over(reason: str) -> None:
    warnings.warn(f"The saved epoch starts again from its first batch: {reason}.", stacklevel=8)
