"""Small batches that are read many at a time, and cut apart: their cost is all in the calls."""

import time
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby, repeat
from typing import Any

import numpy as np
import torch

from stoker.loader import limits
from stoker.loader.execution.index_queue import IndexQueue, Item
from stoker.loader.execution.jobs import Delivery
from stoker.loader.execution.known_code import Missed
from stoker.reading import Rows


class Bundles:
    """Takes batches from a queue of arrays of rows, for as long as that pays."""

    def __init__(self, queue: IndexQueue, read: Callable[[Rows, int], Any], active: bool) -> None:
        """`read` takes the rows of several batches, and their count. It must draw nothing."""
        self._queue, self._read = queue, read
        #: How many batches to read at once. The first shows their size.
        self._count = int(active)
        self._items: list[Item] = []
        self._ready: Iterator[Delivery] = iter(())
        #: How many have been read and not delivered.
        self.left = 0

    def next(self) -> Delivery | None:
        """None if the next batch is for the caller to make."""
        if not (self.left or (self._count and self._refill())):
            return None
        self.left -= 1
        return next(self._ready)

    def recall(self) -> None:
        """Give the batches that were not delivered back to the queue."""
        self._queue.give_back(self._items[len(self._items) - self.left :])
        self._ready, self.left = iter(()), 0

    def _refill(self) -> bool:
        taken, start = self._queue.take_many(self._count), time.perf_counter()
        if not taken:
            return False
        numbers, keys = zip(*taken, strict=True)
        count = len(next(list(run) for _, run in groupby(map(len, keys))))
        self._queue.give_back(taken[count:])
        self._items, self.left = taken[:count], count
        batch = self._read(np.concatenate(keys[:count]), count)
        size = None if batch is None or type(batch) is Missed else n_bytes(batch)
        if size is None:  # One at a time, they give the right data or the user's own error.
            self._count = 0
            self.recall()
            return False
        # Each tensor is made as it is delivered, and so under the caller's grad mode at that time.
        self._ready = zip(numbers, _cut(batch, count), repeat(None), strict=False)
        is_slow = count > 1 and time.perf_counter() - start > count * limits.INLINE_READ_SECONDS
        fitting = min(limits.BUNDLE_BATCHES, limits.BUNDLE_BYTES * count // max(1, size))
        self._count = 0 if is_slow or fitting < 2 else fitting
        return True


def n_bytes(value: Any) -> int | None:
    """The size of a batch that can be cut apart by its rows. None for any other."""
    if type(value) is torch.Tensor:
        is_numpys = value.is_cpu and value.dtype is not torch.bfloat16 and value.itemsize <= 8
        return value.nbytes if is_numpys and "float8" not in str(value.dtype) else None
    if is_text(value):
        return 8 * len(value)
    if type(value) not in (list, dict) or not value:
        return None
    sizes = list(map(n_bytes, value.values() if type(value) is dict else value))
    return None if None in sizes else sum(filter(None, sizes))


def is_text(value: Any) -> bool:
    return type(value) in (list, tuple) and bool(value) and isinstance(value[0], str | bytes)


def _cut(value: Any, count: int) -> Iterable[Any]:
    """Each tensor's storage covers only itself."""
    if type(value) is torch.Tensor:
        shape = count, len(value) // count, *value.shape[1:]
        return map(torch.from_numpy, value.numpy().reshape(shape))
    if type(value) is dict:
        fields = zip(*[_cut(field, count) for field in value.values()], strict=True)
        return (dict(zip(value, batch, strict=True)) for batch in fields)
    if is_text(value):
        size = len(value) // count
        return (value[start : start + size] for start in range(0, len(value), size))
    return map(list, zip(*[_cut(field, count) for field in value], strict=True))
