"""A copy of a small dataset's rows, in place of workers that would only gather them.

Workers see the dataset as it was when they started. A copy is the same snapshot, and costs less
than to start them.
"""

import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from stoker.compat import loading
from stoker.fallback import Event
from stoker.loader import limits
from stoker.loader.execution.bundles import Bundles, is_text, n_bytes
from stoker.loader.execution.index_queue import IndexQueue
from stoker.loader.execution.jobs import BatchSource, Delivery
from stoker.loader.execution.known_code import KnownCode, Missed
from stoker.loader.execution.local import LocalExecutor
from stoker.reading import Reader, Rows

_SAMPLED_ROWS = 256


def copy_rows(known: KnownCode, length: int) -> Reader | None:
    """A reader of the copy. None if the rows are too many, or are not all alike."""
    if not (known.plan.light and length):
        return None
    rows, unused = np.arange(length if length <= limits.COPY_BYTES else 0), torch.Generator()
    if len(rows) > _SAMPLED_ROWS:
        known.read(rows[:_SAMPLED_ROWS], unused)  # The first read pays for lazy imports.
        start = time.thread_time()
        size = n_bytes(known.read(rows[-_SAMPLED_ROWS:], unused))
        seconds, times = time.thread_time() - start, length / _SAMPLED_ROWS
        if (
            size is None
            or size * times > limits.COPY_BYTES
            or seconds * times > limits.COPY_SECONDS
        ):
            return None
    table = known.read(rows, unused)
    return None if type(table) is Missed or n_bytes(table) is None else _reader(table)


def _reader(value: Any) -> Reader:
    if type(value) is torch.Tensor:
        array = value.numpy()
        return lambda rows: torch.from_numpy(array.take(rows, 0))
    if is_text(value):
        return lambda rows: type(value)(map(value.__getitem__, rows.tolist()))
    if type(value) is dict:
        named = {key: _reader(field) for key, field in value.items()}
        return lambda rows: {key: read(rows) for key, read in named.items()}
    fields = list(map(_reader, value))
    return lambda rows: [read(rows) for read in fields]


class FromCopy:
    """An epoch whose batches are gathered from the copy."""

    def __init__(
        self,
        queue: IndexQueue,
        executor: LocalExecutor,
        copy: Reader,
        on_workers: Callable[[], BatchSource],
    ) -> None:
        """`on_workers` takes the queue over at a key that the copy has no row for."""
        self._queue, self._on_workers = queue, on_workers
        self._read, self._tally = executor.wrap("batch", copy), executor.known.tally
        self._pin = executor.settings.pin
        self._bundles = Bundles(queue, self._read_rows, not self._pin)
        self._successor: BatchSource | None = None

    def __next__(self) -> Delivery:
        if self._successor:
            return next(self._successor)
        if self._queue.is_resized():
            self._bundles.recall()
            self._queue.regroup()
        delivery = self._bundles.next() or self._alone()
        self._tally[Event.WHOLE_BATCH] += self._successor is None
        return delivery

    def close(self) -> None:
        if self._successor:
            self._successor.close()

    def _read_rows(self, rows: Rows, batches: int) -> Any:
        try:
            return self._read(rows) if rows[rows.argmin()] >= 0 else None
        except IndexError:
            return None

    def _alone(self) -> Delivery:
        if (item := self._queue.take()) is None:
            raise StopIteration
        if (batch := self._read_rows(item[1], 1)) is not None:
            return item[0], loading.pin(batch) if self._pin else batch, None
        self._tally.fell_back("an index is negative or out of range")
        self._queue.give_back([item])
        self._queue.unpack_arrays()
        self._successor = self._on_workers()
        return next(self._successor)
