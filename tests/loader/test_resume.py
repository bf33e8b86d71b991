import io
import itertools

import pytest
import torch
from same_batches import assert_same
from torch.utils import data
from toy_data import Calls, Noisy, StatefulStream, Stream, flat

import stoker


def through_a_file(state):
    file = io.BytesIO()
    torch.save(state, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


MAKERS = {
    "workers": lambda: stoker.DataLoader(Noisy(12), 3, shuffle=True, num_workers=2),
    "persistent": lambda: stoker.DataLoader(
        Noisy(12), 3, shuffle=True, num_workers=1, persistent_workers=True
    ),
    "none": lambda: stoker.DataLoader(Calls(int, 12), 3, shuffle=True),
    "generator": lambda: stoker.DataLoader(
        Calls(int, 12), 3, shuffle=True, generator=torch.Generator().manual_seed(1)
    ),
    "known": lambda: stoker.DataLoader(data.TensorDataset(torch.arange(12)), 3, shuffle=True),
    "stream": lambda: stoker.DataLoader(StatefulStream(12), 3),
    "readers": lambda: stoker.DataLoader(StatefulStream(12), 3, num_workers=2),
}


@pytest.mark.parametrize("name", MAKERS)
def test_resumes_at_every_batch(name):
    torch.manual_seed(0)
    loader = MAKERS[name]()
    list(loader)
    batches, states, wanted = iter(loader), [], []
    for _ in range(4):
        states.append(through_a_file(loader.state_dict()))
        wanted.append(next(batches))
    for done, state in enumerate(states):
        torch.manual_seed(100 + done)
        resumed = MAKERS[name]()
        resumed.load_state_dict(state)
        iter(resumed)  # As frameworks do.
        assert_same(list(resumed), wanted[done:])
        assert len(list(resumed)) == 4


@pytest.mark.parametrize("name", MAKERS)
def test_a_finished_epoch_starts_the_next(name):
    loader = MAKERS[name]()
    list(loader)
    state, wanted = through_a_file(loader.state_dict()), list(loader)
    resumed = MAKERS[name]()
    resumed.load_state_dict(state)
    assert_same(list(resumed), wanted)


def test_earlier_batches_are_not_loaded():
    fetched = []
    loader = stoker.DataLoader(Calls(lambda index: fetched.append(index) or index), 4)
    list(itertools.islice(loader, 3))
    loader.load_state_dict(loader.state_dict())
    fetched.clear()
    assert flat(loader) == fetched == [12, 13, 14, 15]


def test_one_ranks_state_works_on_another():
    def of_rank(rank):
        sampler = data.DistributedSampler(range(24), 2, rank)
        return stoker.DataLoader(Calls(int, 24), 3, sampler=sampler)

    first, second, resumed = of_rank(0), of_rank(1), of_rank(1)
    for loader in (first, second):
        loader.sampler.set_epoch(3)
    next(iter(first))
    resumed.load_state_dict(first.state_dict())
    assert flat(resumed) == flat(second)[3:]


def test_a_stream_without_state_starts_again():
    loader = stoker.DataLoader(Stream(6), 2)
    next(iter(loader))
    loader.load_state_dict(loader.state_dict())
    with pytest.warns(UserWarning, match="starts again"):
        assert flat(loader) == list(range(6))


def test_another_loaders_state_is_refused():
    with pytest.raises(stoker.StokerError, match="not a stoker"):
        stoker.DataLoader(Stream(6)).load_state_dict({"_num_yielded": 3})
