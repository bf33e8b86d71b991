import numpy as np
import pytest
import torch
from torch.utils import data

from stoker.loader.planning.sampling import as_rows, row_batches

SAMPLERS = {
    "sequential": lambda n, g: data.SequentialSampler(range(n)),
    "random": lambda n, g: data.RandomSampler(range(n), generator=g),
    "fewer": lambda n, g: data.RandomSampler(range(n), num_samples=n // 2 + 1, generator=g),
    "more": lambda n, g: data.RandomSampler(range(n), num_samples=2 * n + 3, generator=g),
    "replacement": lambda n, g: data.RandomSampler(range(n), True, 3 * n, generator=g),
    "weighted": lambda n, g: data.WeightedRandomSampler(range(1, n + 1), n, generator=g),
    "distributed": lambda n, g: data.DistributedSampler(range(n), 3, 2, seed=4),
    "dropping": lambda n, g: data.DistributedSampler(range(n + 2), 3, 1, False, drop_last=True),
}


def trace(batches_of, name, count, size, drop_last, own_generator):
    """The batches, with a draw between each two, as a training step would make."""
    torch.manual_seed(count)
    generator = torch.Generator().manual_seed(size) if own_generator else None
    batches = batches_of(data.BatchSampler(SAMPLERS[name](count, generator), size, drop_last))
    events = [torch.rand(1, generator=generator).item()]
    for batch in batches:
        events += [list(batch), torch.rand(1, generator=generator).item()]
    return [*events, torch.rand(1, generator=generator).item()]


@pytest.mark.parametrize("name", SAMPLERS)
@pytest.mark.parametrize("own_generator", [False, True])
@pytest.mark.parametrize("drop_last", [False, True])
def test_same_rows_and_draws_as_torch(name, own_generator, drop_last):
    for count in (1, 7, 32, 96):
        for size in (1, 5, 32, 200):
            case = (name, count, size, drop_last, own_generator)
            assert trace(row_batches, *case) == trace(iter, *case)


def test_long_epochs_match_across_runs():
    for name in ("sequential", "replacement"):
        case = (name, 70_000, 9_999, False, False)
        assert trace(row_batches, *case) == trace(iter, *case)


def test_other_samplers_are_left_to_torch():
    class Backwards(data.SequentialSampler):
        def __iter__(self):
            return reversed(range(4))

    for sampler in (Backwards(range(4)), [1, 2], data.SubsetRandomSampler([1])):
        assert row_batches(data.BatchSampler(sampler, 2, False)) is None
    assert row_batches([[0, 1]]) is None


@pytest.mark.parametrize("keys", [[True], [1.0], [2**70], [(1, 2)], torch.arange(2), [np.int32(1)]])
def test_only_integers_are_rows(keys):
    assert as_rows(keys) is None
