"""torch's own samplers, as arrays: the same order, and the same draws at the same moments."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch.utils import data

from stoker.inspection.datasets import runs_as
from stoker.reading import Rows

#: RandomSampler draws this many rows at a time when it samples with replacement.
TORCH_DRAW = 32
#: Rows made at a time, where nobody can tell when they were made.
RUN_LENGTH = 1 << 16


def row_batches(batch_sampler: Any) -> Iterator[Rows] | None:
    """What `iter(batch_sampler)` gives, or None if that takes other code than torch's.

    As in torch, nothing is drawn before the first batch is asked for.
    """
    if not _is_torchs(batch_sampler, data.BatchSampler):
        return None
    sampler = batch_sampler.sampler
    for kind, runs_of in _SAMPLERS.items():
        if _is_torchs(sampler, kind):
            return in_batches(runs_of(sampler), batch_sampler)
    return None


def _is_torchs(sampler: Any, kind: Any) -> bool:
    unpatched = kind.__iter__.__code__.co_qualname == f"{kind.__name__}.__iter__"
    return unpatched and runs_as(sampler, kind, "__iter__")


def in_batches(runs: Iterator[Rows], batch_sampler: Any) -> Iterator[Rows]:
    """As in torch, a change of `batch_size` counts at once, unless the last batch is dropped."""
    size, drop_last = batch_sampler.batch_size, batch_sampler.drop_last
    left = np.empty(0, np.int64)
    for run in runs:
        left = np.concatenate([left, run]) if len(left) else run
        while len(left) >= (size := size if drop_last else batch_sampler.batch_size):
            taken = 0
            for rows in left[: len(left) - len(left) % size].reshape(-1, size):
                yield rows
                taken += size
                if batch_sampler.batch_size != size and not drop_last:
                    break
            left = left[taken:]
    if len(left) and not drop_last:
        yield left


def _sequential(sampler: Any) -> Iterator[Rows]:
    count = len(sampler.data_source)
    for start in range(0, count, RUN_LENGTH):
        yield np.arange(start, min(start + RUN_LENGTH, count), dtype=np.int64)


def _random(sampler: Any) -> Iterator[Rows]:
    count, generator = len(sampler.data_source), sampler.generator
    private = generator is None
    if private:
        generator = torch.Generator().manual_seed(int(torch.empty((), dtype=torch.int64).random_()))
    if sampler.replacement:
        step = RUN_LENGTH if private else TORCH_DRAW
        for start in range(0, sampler.num_samples, step):
            size = min(step, sampler.num_samples - start)
            yield torch.randint(count, (size,), generator=generator).numpy()
        return
    for _ in range(sampler.num_samples // count):
        yield torch.randperm(count, generator=generator).numpy()
    # torch shuffles once more even for no rows, which shows only in the user's own generator.
    if sampler.num_samples % count or not private:
        yield torch.randperm(count, generator=generator).numpy()[: sampler.num_samples % count]


def _weighted(sampler: Any) -> Iterator[Rows]:
    rows = torch.multinomial(
        sampler.weights, sampler.num_samples, sampler.replacement, generator=sampler.generator
    )
    yield rows.cpu().numpy()


def _distributed(sampler: Any) -> Iterator[Rows]:
    count = len(sampler.dataset)
    if sampler.shuffle:
        generator = torch.Generator().manual_seed(sampler.seed + sampler.epoch)
        rows = torch.randperm(count, generator=generator).numpy()
    else:
        rows = np.arange(count, dtype=np.int64)
    if count > sampler.total_size if not sampler.drop_last else count < sampler.total_size:
        # The dataset's length has changed since the sampler was built: let torch object.
        yield np.array(list(sampler), np.int64)
        return
    yield np.resize(rows, sampler.total_size)[sampler.rank :: sampler.num_replicas].copy()


def as_rows(keys: Any) -> Rows | None:
    """A sequence of `int` or `numpy.int64` keys as an array; None for any other keys."""
    if type(keys) is np.ndarray:
        return keys if keys.dtype == np.int64 and keys.ndim == 1 else None
    if type(keys) not in (list, tuple, range) or not set(map(type, keys)) <= {int, np.int64}:
        return None
    try:
        return np.fromiter(keys, np.int64, len(keys))
    except OverflowError:
        return None


#: Not SubsetRandomSampler, which looks each index up in the user's list only when it is due.
_SAMPLERS: dict[type, Callable[[Any], Iterator[Rows]]] = {
    data.SequentialSampler: _sequential,
    data.RandomSampler: _random,
    data.WeightedRandomSampler: _weighted,
    data.DistributedSampler: _distributed,
}
