"""`state_dict()`: where the training stands in the latest epoch."""

import weakref
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

from stoker.adapters import Consumer
from stoker.inspection.generators import GLOBALS, reachable_generators, state_of
from stoker.loader.execution.index_queue import IndexQueue
from stoker.loader.execution.jobs import FetchSpec
from stoker.loader.execution.seeding import States
from stoker.loader.execution.settings import Settings
from stoker.loader.state.order import checksum
from stoker.loader.state.position import Position
from stoker.loader.state.snapshot import OrderState


class Progress:
    """It outlives its iterator, and holds no worker."""

    def __init__(
        self, position: Position, spec: FetchSpec, settings: Settings, consumer: Consumer
    ) -> None:
        self.position, self._settings = position, settings
        #: A stream saves its own generators, and workers have copies.
        self._live = None if settings.workers or spec.stream else spec.random_parts
        self.consumer, position.consumer_epoch = consumer, consumer.epoch()
        self.order_state: OrderState | None = None
        self.queue: IndexQueue | None = None
        #: The states that a resumed epoch draws from, in place of the global generators'.
        self.borrowed: dict[str, Any] = {}
        #: Gives the workers' states once they have made all that they were given.
        self.settle: weakref.WeakMethod[Callable[[], list[States]]] | None = None
        #: How many batches the consumer has taken, and where things stood before the last few.
        self.taken = 0
        self._history: deque[Position] = deque()

    def remember(self, before: Position) -> None:
        """For a consumer that reads ahead, with each batch that it takes."""
        self.taken += 1
        self._history.append(before)
        while len(self._history) > self.consumer.reach:
            self._history.popleft()

    def saved(self) -> dict[str, Any]:
        position, consumer = self.position, self.consumer
        with suppress(AttributeError):  # A framework's private names have changed.
            if consumer.is_done():
                return replace(self.next_epoch(), next_epoch=consumer.next_epoch()).saved()
            if 0 < (unused := consumer.unused(self.taken, position.between)) <= len(self._history):
                return self._history[-unused].saved()
        is_whole = position.length is not None and position.delivered >= position.length
        # A sampler may draw once more when it runs out. That is replayed after a resume.
        is_spent = (
            self.queue and self.order_state and (self.queue.ended or not self.order_state.has_own)
        )
        return (
            self.next_epoch() if position.between or (is_whole and is_spent) else self.now()
        ).saved()

    def now(self) -> Position:
        """A copy that later batches don't change."""
        position = self.position
        now = replace(
            position,
            also=set(position.also),
            workers=list(map(dict, position.workers)),
            readers=[(n, state() if callable(state) else state) for n, state in position.readers],
            generators=self._generators(),
        )
        if self.order_state and self.queue:
            now.at_first = now.at_first or self.order_state.generators()
            if self.queue.last and (check := checksum(self.queue.last[1])) is not None:
                now.witness = self.queue.last[0], check
        return now

    def next_epoch(self, borrowed: dict[str, Any] | None = None) -> Position:
        """All that the next epoch would start from."""
        now = self.now()
        after = Position(between=True, rank=now.rank, seed=now.seed)
        after.consumer_epoch = None if now.consumer_epoch is None else now.consumer_epoch + 1
        after.generators = now.generators | (borrowed or {})
        if self.order_state:
            after.at_iter = self.order_state.take()
            after.at_iter["shared"] = {n: after.generators[n] for n in after.at_iter["shared"]}
        if self._settings.persistent:
            after.base_seed, after.round = now.base_seed, now.round + 1
            settle = self.settle and self.settle()
            after.workers = settle() if settle else now.workers
        if self._settings.persistent or not self._settings.workers:
            after.readers = lasting(now.readers)
        return after

    def _generators(self) -> dict[str, Any]:
        return {name: state_of(each) for name, each in self._named.items()} | self.borrowed

    @cached_property
    def _named(self) -> dict[str, Any]:
        return GLOBALS | reachable_generators(self._live)


def lasting(readers: list[tuple[int, Any]]) -> list[tuple[int, Any]]:
    """The dataset's part of each reader's state. Its iterator goes with the epoch."""
    return [
        (0, {"dataset": state["dataset"]} if "dataset" in (state or ()) else None)
        for _, state in readers
    ]
