"""Starts an epoch's sampler as torch does, or draws a saved epoch's order again."""

import math
import warnings
import zlib
from collections.abc import Iterable, Iterator, Sized
from contextlib import nullcontext
from itertools import chain, islice, repeat
from typing import Any

import torch

from stoker.inspection.datasets import attributes
from stoker.inspection.generators import borrowing
from stoker.loader import limits
from stoker.loader.execution.index_queue import IndexQueue, chain_of, is_settled
from stoker.loader.execution.seeding import draw_base_seed, rank
from stoker.loader.execution.settings import Settings
from stoker.loader.planning.sampling import as_rows, row_batches
from stoker.loader.state.position import Position
from stoker.loader.state.snapshot import OrderState

Items = Iterator[tuple[int, Any]]


class Order:
    def __init__(
        self,
        sampler: Any,
        generator: torch.Generator | None,
        settings: Settings,
        arrays: bool,
        batched: bool,
    ) -> None:
        """`arrays` asks for keys as arrays of rows, where the sampler is one of torch's own."""
        self._sampler, self._generator, self._settings = sampler, generator, settings
        self.order_state = OrderState(sampler, generator)
        self.as_arrays = arrays and row_batches(sampler) is not None
        self._settled, self._batched = is_settled(sampler), batched

    def start(self, position: Position, borrowed: dict[str, Any] | None) -> IndexQueue:
        """Draw a new epoch, with the global generators as in `borrowed` if that is given."""
        with borrowing(borrowed["shared"]) if borrowed else nullcontext():
            if position.base_seed is None and self._settings.workers:
                # With workers torch calls iter() twice, which a sampler that shuffles there shows.
                self._keys()
                position.base_seed = draw_base_seed(self._generator)
            position.at_iter = self.order_state.take()
            keys = self._keys()
            if position.base_seed is None:
                position.base_seed = draw_base_seed(self._generator)
            items = chain.from_iterable(self._noting_first(keys, position))
            if borrowed:
                items = chain(list(islice(items, 1)), items)
            return self._queue(items, position)

    def resume(self, position: Position) -> IndexQueue:
        """The batches that are left, with no draw from the caller's global generators."""
        assert position.at_iter is not None
        self.order_state.put_back(position.at_iter)
        with borrowing(dict(position.at_iter["shared"])):
            items: Items = enumerate(self._keys())
        assert position.at_first is not None
        self.order_state.put_back(position.at_first)
        if position.witness and position.rank == rank() and not self.order_state.sharded:
            items = _checked(items, *position.witness)
        done, also = position.done, set(position.also)
        states = dict(position.at_first["shared"])
        if position.generators and not self._settings.workers:
            # The sampler and the dataset take turns with the generators as they were saved.
            passed = self._borrowing(islice(items, done), states)
            return self._queue(chain((item for item in passed if item[0] >= done), items), position)
        left = (item for item in items if item[0] >= done and item[0] not in also)
        return self._queue(self._borrowing(left, states), position)

    def _keys(self) -> Iterator[Any]:
        rows = row_batches(self._sampler) if self.as_arrays else None
        if rows is not None:
            return rows
        # Only next() may be called on the sampler's iterator: iter() may start it again.
        return map(self._kept, map(next, repeat(iter(self._sampler))))

    def _kept(self, keys: Any) -> Any:
        """Keys are used later, and more than once. A sampler may refill its list by then."""
        if type(keys) is list:
            return keys.copy()
        is_lazy = self._batched and isinstance(keys, Iterable) and not isinstance(keys, Sized)
        return list(keys) if is_lazy else keys

    def _noting_first(self, keys: Iterator[Any], position: Position) -> Iterator[Items]:
        position.at_first = self.order_state.generators()
        yield enumerate(keys)

    def _borrowing(self, items: Items, states: dict[str, Any]) -> Items:
        while True:
            with borrowing(states):
                item = next(items, None)
            if item is None:
                return
            yield item
            if self._settled:
                yield from items

    def _queue(self, items: Items, position: Position) -> IndexQueue:
        length = math.inf if position.length is None else position.length
        # To find that the last batch is short, RandomSampler shuffles once more with its generator.
        own = attributes(chain_of(self._sampler)[-1])
        draws_at_end = own.get("generator") is not None
        may_read_early = self._settled and "indices" not in own  # The user may edit those.
        settled = length - position.delivered - draws_at_end if may_read_early else 0
        lookahead = self._settings.lookahead
        if self._settings.auto and may_read_early and draws_at_end:
            # An epoch that is left early must not make that draw where torch's would not.
            lookahead = self._settings.prefetch * limits.AUTO_AS_WORKERS
        batcher = self._sampler if self.as_arrays else None
        return IndexQueue(items, lookahead, settled, batcher)


def checksum(keys: Any) -> int | None:
    rows = as_rows([keys] if type(keys) is int else keys)
    return None if rows is None else zlib.crc32(rows.tobytes())


def _checked(items: Items, number: int, expected: int) -> Items:
    for item in items:
        if item[0] == number and checksum(item[1]) != expected:
            warnings.warn(
                "The sampler gave another order than before the checkpoint, so this epoch may "
                "repeat or miss samples. Give the sampler a generator of its own, or state_dict() "
                "and load_state_dict().",
                stacklevel=2,
            )
        yield item
