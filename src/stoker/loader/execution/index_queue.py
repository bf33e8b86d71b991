"""Draws keys from the sampler at the moments when torch would.

A sampler may draw from a generator that the training loop uses too, or react to the loss. To read
it any sooner or later than torch would change the order, and by timing at that.
"""

from collections import deque
from collections.abc import Iterator
from itertools import chain, islice
from types import FunctionType
from typing import Any

from torch.utils import data

from stoker.inspection.datasets import attributes, runs_as
from stoker.loader.planning.sampling import in_batches

#: A batch's number, and its keys.
Item = tuple[int, Any]
#: A sampler whose code has a name with one of these in it is taken to shuffle.
RANDOM_WORDS = ("rand", "shuffle", "permut", "choice", "multinomial")
#: It is not, if the first of these attributes that it has is False.
SHUFFLE_FLAGS = ("shuffle", "_shuffle", "shuffled", "random", "train", "training", "is_train")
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
    links = [sampler]
    while len(links) < 8:
        own = attributes(links[-1])
        inner = own.get("batch_sampler", own.get("sampler"))
        if inner is None:
            break
        links.append(inner)
    return links


def is_shuffled(sampler: Any) -> bool:
    inner = chain_of(sampler)[-1]
    fixed = isinstance(inner, data.SequentialSampler | list | tuple | range)
    return not fixed and attributes(inner).get("shuffle") is not False


def is_random(sampler: Any) -> bool:
    """Whether there is a sign that the order is random. An unknown one may just be sorted."""
    for link in chain_of(sampler):
        own = attributes(link)
        if flags := [own[name] for name in SHUFFLE_FLAGS if type(own.get(name)) is bool]:
            if "shuffle" in own and flags[0]:
                return True
            if not flags[0]:
                continue
        methods = [member for kind in type(link).__mro__ for member in vars(kind).values()]
        names = [name for m in methods if type(m) is FunctionType for name in m.__code__.co_names]
        if any(word in name.lower() for name in names for word in RANDOM_WORDS):
            return True
    return False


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


class IndexQueue:
    """An epoch's numbered keys."""

    def __init__(
        self, items: Iterator[Item], lookahead: int, settled: float, batcher: Any = None
    ) -> None:
        """The first `settled` items may be read early.

        `batcher` is the BatchSampler, if the keys are arrays of rows in place of its lists.
        """
        self._items, self._settled, self._batcher = items, settled, batcher
        self._size = getattr(batcher, "batch_size", None)
        self._waiting: deque[Item] = deque()
        self._read, self._due = 0, lookahead
        self.ended = False
        #: The last item that was read.
        self.last: Item | None = None
        while self._read < lookahead and self._pull():
            pass

    @property
    def as_arrays(self) -> bool:
        return self._batcher is not None

    def advance(self) -> None:
        """Call once for each batch that is asked for."""
        self._due += 1
        if self._read < self._due:
            self._pull()

    def take(self, early: bool = True) -> Item | None:
        """The next item, if it may be had yet."""
        if self._waiting or (early and self._read < self._settled and self._pull()):
            return self._waiting.popleft()
        return None

    def take_many(self, count: int) -> list[Item]:
        """Up to this many next items, as far as they may be had yet."""
        early = int(max(0, min(count - len(self._waiting), self._settled - self._read)))
        if more := list(islice(self._items, early)):
            self._waiting += more
            self._read, self.last = self._read + len(more), more[-1]
        return [self._waiting.popleft() for _ in range(min(count, len(self._waiting)))]

    def give_back(self, items: list[Item]) -> None:
        self._waiting.extendleft(reversed(items))

    def is_resized(self) -> bool:
        """Whether the batch size has been changed, which the items that were read early missed."""
        return self._batcher.batch_size != self._size

    def regroup(self) -> None:
        """Cut the rows of the items that torch would not have read yet to the new size."""
        self._size, early = self._batcher.batch_size, self._read - self._due + 1
        if early > 0 and not self._batcher.drop_last:
            items = [self._waiting.pop() for _ in range(early)][::-1]
            runs = (rows for _, rows in chain(items, self._items))
            self._items = enumerate(in_batches(runs, self._batcher), items[0][0])
            self._read, self._settled, self.ended = self._read - early, 0, False
            self._pull()

    def listed(self, keys: Any) -> Any:
        """An item's keys as the sampler itself would give them."""
        return keys if self._batcher is None else keys.tolist()

    def unpack_arrays(self) -> None:
        """From now on, give lists of keys in place of arrays of rows."""
        if self._batcher is not None:
            self._waiting = deque((number, rows.tolist()) for number, rows in self._waiting)
            self._items = ((number, rows.tolist()) for number, rows in self._items)
            self._batcher = None

    def _pull(self) -> bool:
        item = None if self.ended else next(self._items, None)
        if item is None:
            self.ended = True
            return False
        self.last = item
        self._waiting.append(item)
        self._read += 1
        return True
