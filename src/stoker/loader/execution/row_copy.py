"""A copy of a small dataset's rows, in place of workers that would only gather them.

Workers see the dataset as it was when they started. A copy is the same snapshot, and costs less
than to start them. Where the rows overlap or differ in length, the snapshot is of what they are
read from, and an Arrow table or a mapped file needs no copy at all.
"""

import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from stoker.compat import loading
from stoker.fallback import Event, Fallback
from stoker.loader import limits
from stoker.loader.execution.bundles import Bundles, is_text, n_bytes
from stoker.loader.execution.index_queue import IndexQueue
from stoker.loader.execution.jobs import BatchSource, Delivery
from stoker.loader.execution.known_code import KnownCode, Missed
from stoker.loader.execution.local import LocalExecutor
from stoker.loader.planning.plan import Plan
from stoker.reading import Reader, Rows

_SAMPLED_ROWS = 256
#: A snapshot gives way to workers once its reads take longer than it takes torch to receive a
#: batch. That is judged on so many reads at a time, less the slowest, which may be spot checks.
SNAPSHOT_READ_SECONDS, TIMED_READS, UNTIMED_READS = 1e-3, 12, 2


def copy_rows(known: KnownCode, length: int) -> Reader | None:
    """A reader that no later edit to the dataset can reach, if there is one."""
    table = _all_rows(known, length)
    if type(table) is Missed:  # Workers that took over at the odd row would see later edits.
        return None
    if n_bytes(table) is not None:
        return _reader(table)
    plan = known.snapshot(length) if length else None
    return _SnapshotReader(plan) if plan else None


class _SnapshotReader:
    def __init__(self, plan: Plan) -> None:
        assert plan.read is not None
        self._read, self._is_current = plan.read, plan.is_current
        self._seconds: list[float] = []
        self._is_stale = False

    def __call__(self, rows: Rows) -> Any:
        if len(self._seconds) >= TIMED_READS and self._is_slow():
            raise _Slow
        start = time.perf_counter()
        batch = self._read(rows)
        self._seconds.append(time.perf_counter() - start)
        return batch

    def _is_slow(self) -> bool:
        """Workers can take over only if they would see what the snapshot holds."""
        counted, self._seconds = sorted(self._seconds)[:-UNTIMED_READS], []
        if sum(counted) <= SNAPSHOT_READ_SECONDS * len(counted):
            return False
        self._is_stale = self._is_stale or not self._is_current()
        return not self._is_stale


class _Slow(Exception):
    """Workers would take less of the training thread's time."""


def _all_rows(known: KnownCode, length: int) -> Any:
    """As one batch. None if they are too many, and `Missed` if they are not all alike."""
    if not (known.plan.light and length):
        return None
    rows, unused = np.arange(length if length <= limits.COPY_BYTES else 0), torch.Generator()
    if len(rows) > _SAMPLED_ROWS:
        known.read(rows[:_SAMPLED_ROWS], unused)  # The first read pays for lazy imports.
        start = time.thread_time()
        if type(last := known.read(rows[-_SAMPLED_ROWS:], unused)) is Missed:
            return last
        size, seconds, times = n_bytes(last), time.thread_time() - start, length / _SAMPLED_ROWS
        if (
            size is None
            or size * times > limits.COPY_BYTES
            or seconds * times > limits.COPY_SECONDS
        ):
            return None
    return known.read(rows, unused) if len(rows) else None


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
        """`on_workers` takes the queue over at the first batch that the copy can't give."""
        self._queue, self._on_workers = queue, on_workers
        self._read, self._tally = executor.wrap("batch", copy), executor.known.tally
        self._pin = executor.settings.pin
        # How a snapshot pads or joins its rows depends on which are read together.
        may_bundle = not self._pin and type(copy) is not _SnapshotReader
        self._bundles = Bundles(queue, self._read_rows, may_bundle)
        self._missed: Exception | None = None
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
            if rows[rows.argmin()] < 0:
                raise IndexError
            return self._read(rows)
        except Exception as error:  # A worker meets it again, and tells whose fault it is.
            self._missed = error.with_traceback(None)
            return None

    def _alone(self) -> Delivery:
        if (item := self._queue.take()) is None:
            raise StopIteration
        if (batch := self._read_rows(item[1], 1)) is not None:
            return item[0], loading.pin(batch) if self._pin else batch, None
        if isinstance(self._missed, IndexError):
            self._tally.fell_back("an index is negative or out of range")
        elif isinstance(self._missed, Fallback):
            self._tally.fell_back(self._missed)
        self._queue.give_back([item])
        self._queue.unpack_arrays()
        self._successor = self._on_workers()
        return next(self._successor)
