"""Draws keys from the sampler at the moments when torch would.

A sampler may draw from a generator that the training loop uses too, or react to the loss. To read
it any sooner or later than torch would change the order, and by timing at that.
"""

from collections import deque
from collections.abc import Iterator
from itertools import islice
from typing import Any

from torch.utils import data

from stoker.anatomy import attributes, runs_as

#: These make all their draws for the first batch, except for one more when they run out.
DRAW_AT_FIRST = (
    data.SequentialSampler,
    data.RandomSampler,
    data.SubsetRandomSampler,
    data.WeightedRandomSampler,
    data.DistributedSampler,
)


def chain_of(sampler: Any) -> list[Any]:
    """A sampler and those that it wraps, outermost first."""
    chain = [sampler]
    while len(chain) < 8:
        own = attributes(chain[-1])
        inner = own.get("batch_sampler", own.get("sampler"))
        if inner is None:
            break
        chain.append(inner)
    return chain


def is_shuffled(sampler: Any) -> bool:
    inner = chain_of(sampler)[-1]
    fixed = isinstance(inner, data.SequentialSampler | list | tuple | range)
    return not fixed and attributes(inner).get("shuffle") is not False


def is_settled(sampler: Any) -> bool:
    """Whether, after the first batch, nobody can tell when the others are read."""
    if runs_as(sampler, data.BatchSampler, "__iter__", "__len__"):
        sampler = sampler.sampler
    if isinstance(sampler, data.RandomSampler) and sampler.generator is not None:
        draws_again = sampler.replacement or sampler.num_samples > len(sampler.data_source)
        if draws_again:
            return False
    return type(sampler) in (list, tuple, range) or any(
        runs_as(sampler, kind, "__iter__", "__len__") for kind in DRAW_AT_FIRST
    )


class Feed:
    """An epoch's numbered keys."""

    def __init__(self, items: Iterator[tuple[int, Any]], lookahead: int, settled: int) -> None:
        """The first `settled` items may be read early."""
        self._items, self._settled = items, settled
        self._waiting: deque[tuple[int, Any]] = deque()
        self._read, self._due = 0, lookahead
        self._ended = False
        #: The last item that was read.
        self.last: tuple[int, Any] | None = None
        while self._read < lookahead and self._pull():
            pass

    def advance(self) -> None:
        """Call once for each batch that is asked for."""
        self._due += 1
        if self._read < self._due:
            self._pull()

    def take(self) -> tuple[int, Any] | None:
        """The next item, if it may be had yet."""
        if self._waiting or (self._read < self._settled and self._pull()):
            return self._waiting.popleft()
        return None

    def take_many(self, count: int) -> list[tuple[int, Any]]:
        """Up to this many next items, as far as they may be had yet."""
        early = max(0, min(count - len(self._waiting), self._settled - self._read))
        if more := list(islice(self._items, early)):
            self._waiting += more
            self._read, self.last = self._read + len(more), more[-1]
        return [self._waiting.popleft() for _ in range(min(count, len(self._waiting)))]

    def give_back(self, items: list[tuple[int, Any]]) -> None:
        self._waiting.extendleft(reversed(items))

    def unpack_arrays(self) -> None:
        """From now on, give lists of keys in place of arrays of rows."""
        self._waiting = deque((number, rows.tolist()) for number, rows in self._waiting)
        self._items = ((number, rows.tolist()) for number, rows in self._items)

    def _pull(self) -> bool:
        item = None if self._ended else next(self._items, None)
        if item is None:
            self._ended = True
            return False
        self.last = item
        self._waiting.append(item)
        self._read += 1
        return True
