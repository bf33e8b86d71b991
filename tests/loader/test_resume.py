import io
import itertools
from pathlib import Path

import numpy as np
import pytest
import torch
from same_batches import assert_same
from torch.utils import data
from toy_data import Calls, Made, Noisy, StatefulStream, Stream, flat

import stoker


def through_a_file(state):
    file = io.BytesIO()
    torch.save(state, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


def lazily(self, _):
    self.rng = self.rng or np.random.default_rng(data.get_worker_info().seed)
    return self.rng.random()


class Uncounted:
    def __iter__(self):
        yield from torch.randperm(12).view(4, 3).tolist()


class Saves(data.IterableDataset):
    def state_dict(self):
        return {name: getattr(self, name) for name in self.saved}

    def load_state_dict(self, state):
        vars(self).update(state)


class Reshuffling(Saves):
    saved, epoch, at = ("epoch", "at"), 0, 0

    def __iter__(self):
        order = np.random.default_rng(self.epoch).permutation(12)
        while self.at < 12:
            self.at += 1
            yield order[self.at - 1] + torch.rand(())
        self.at, self.epoch = 0, self.epoch + 1


class OwnIterator(Saves):
    saved = ("at",)

    def __iter__(self):
        self.at = 0
        return self

    def __next__(self):
        self.at += 1
        return self.at if self.at <= 12 else next(iter(()))


class BuiltInIter(data.IterableDataset):
    def __iter__(self):
        self.cursor = OwnIterator()
        return map(int, iter(self.cursor))

    def state_dict(self):
        return self.cursor.state_dict()

    def load_state_dict(self, state):
        self.cursor.load_state_dict(state)


class StartsFrom(Saves):
    """As Hugging Face's streams do, it starts each epoch from the state that was loaded."""

    saved, start, at = ("at",), 0, 0

    def __iter__(self):
        for self.at in range(self.start + 1, 13):  # noqa: B020
            yield self.at

    def load_state_dict(self, state):
        self.start = state["at"]


MAKERS = {
    "workers": lambda: stoker.DataLoader(Noisy(12), 3, shuffle=True, num_workers=2),
    "persistent": lambda: stoker.DataLoader(
        Noisy(12), 3, shuffle=True, num_workers=1, persistent_workers=True
    ),
    "auto": lambda: stoker.DataLoader(Noisy(12), 3, shuffle=True, num_workers="auto"),
    "none": lambda: stoker.DataLoader(Noisy(12), 3, shuffle=True),
    "lazy": lambda: stoker.DataLoader(Made(lazily, 12, rng=None), 3, True, num_workers=2),
    "no length": lambda: stoker.DataLoader(Noisy(12), batch_sampler=Uncounted(), num_workers=1),
    "copy": lambda: stoker.DataLoader(list(range(12)), 3, shuffle=True, num_workers=2),
    "reshuffling": lambda: stoker.DataLoader(Reshuffling(), 3),
    "lasting readers": lambda: stoker.DataLoader(
        Reshuffling(), 3, num_workers=1, persistent_workers=True
    ),
    "built in iter": lambda: stoker.DataLoader(BuiltInIter(), 3),
    "own iterator": lambda: stoker.DataLoader(OwnIterator(), 3, num_workers=1),
    "starts from": lambda: stoker.DataLoader(StartsFrom(), 3),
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
        assert len(list(resumed)) == 4 or name == "starts from"


@pytest.mark.parametrize("name", MAKERS)
@pytest.mark.parametrize("sees_the_end", [True, False])
def test_a_finished_epoch_starts_the_next(name, sees_the_end):
    if name == "starts from" and not sees_the_end:
        pytest.skip("this stream can't be told to leave its last position")
    loader = MAKERS[name]()
    batches = iter(loader)
    list(itertools.islice(batches, None if sees_the_end else 4))
    state = through_a_file(loader.state_dict())
    assert not list(batches)
    wanted = list(loader)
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


def test_restored_generators_are_drawn_from_and_others_are_left_alone():
    def epoch(loader):
        return [(batch, torch.rand(1)) for batch in loader]

    def make():
        return stoker.DataLoader(Calls(lambda _: torch.rand(()), 12), 3, shuffle=True)

    loader = make()
    batches = iter(loader)
    next(batches)
    state, generator = loader.state_dict(), torch.get_rng_state()
    wanted = epoch(batches), epoch(loader)
    torch.set_rng_state(generator)
    (resumed := make()).load_state_dict(state)
    assert_same((epoch(resumed), epoch(resumed)), wanted)
    untouched = torch.get_rng_state()
    resumed.load_state_dict(state)
    list(resumed)
    assert torch.equal(torch.get_rng_state(), untouched)


def test_another_worker_count_gives_the_same_samples_with_fresh_draws():
    loader = stoker.DataLoader(Noisy(24), 3, shuffle=True, num_workers=2)
    batches = iter(loader)
    seen = list(itertools.islice(batches, 3))
    resumed = stoker.DataLoader(Noisy(24), 3, shuffle=True, num_workers=3)
    resumed.load_state_dict(loader.state_dict())
    left = list(resumed)
    assert flat(index for index, _ in left) == flat(index for index, _ in batches)
    assert torch.cat([draws for _, draws in seen + left]).unique().numel() == 24 * 4


RELEASED = {
    "workers": lambda: stoker.DataLoader(Calls(int, 12), 3, True, num_workers=2),
    "persistent": lambda: stoker.DataLoader(
        Calls(int, 12), 3, True, num_workers=1, persistent_workers=True
    ),
    "auto": lambda: stoker.DataLoader(Calls(int, 12), 3, True, num_workers="auto"),
    "none": lambda: stoker.DataLoader(list(range(12)), 3, True),
    "sampler": lambda: stoker.DataLoader(Calls(int, 12), batch_sampler=Uncounted()),
    "stream": lambda: stoker.DataLoader(StatefulStream(12), 3),
    "readers": lambda: stoker.DataLoader(StatefulStream(12), 3, num_workers=2),
}


@pytest.mark.parametrize("name", RELEASED)
def test_states_of_format_1_still_resume(name):
    saved = torch.load(Path(__file__).parent / "saved" / "states-1.pt", weights_only=True)
    for state, wanted in saved[name]:
        resumed = RELEASED[name]()
        resumed.load_state_dict(state)
        assert state["format"] == 1 and flat(resumed) == wanted


@pytest.mark.parametrize("own", [False, True])
def test_seeding_after_the_load_counts(own):
    generator = torch.Generator() if own else None
    seed = generator.manual_seed if own else torch.manual_seed
    first, second = (stoker.DataLoader(range(8), 2, True, generator=generator) for _ in range(2))
    seed(0)
    flat(first)
    state = through_a_file(first.state_dict())
    seed(1)
    expected = flat(first)
    second.load_state_dict(state)
    seed(1)
    assert flat(second) == expected


def test_a_streams_set_epoch_after_the_load_counts():
    first, second = (stoker.DataLoader(Reshuffling(), 3) for _ in range(2))
    flat(first)
    second.load_state_dict(through_a_file(first.state_dict()))
    first.dataset.epoch = second.dataset.epoch = 7
    assert list(map(int, flat(second))) == list(map(int, flat(first)))


@pytest.mark.parametrize("own", [False, True])
def test_two_loaders_that_share_a_generator_resume_together(own):
    def build():
        torch.manual_seed(0)
        generator = torch.Generator().manual_seed(0) if own else None
        return [stoker.DataLoader(range(8), 2, True, generator=generator) for _ in range(2)]

    loaders = build()
    list(map(flat, loaders))
    states, generator = [loader.state_dict() for loader in loaders], torch.get_rng_state()
    expected = list(map(flat, loaders * 3))
    for loader, state in zip(loaders := build(), states, strict=True):
        loader.load_state_dict(through_a_file(state))
    torch.set_rng_state(generator)
    assert list(map(flat, loaders * 3)) == expected


def test_ranks_with_their_own_seeds_do_not_draw_alike_after_rank_0s_state(monkeypatch):
    def on_rank(rank):
        monkeypatch.setattr(torch.distributed, "is_initialized", lambda: True)
        monkeypatch.setattr(torch.distributed, "get_rank", lambda: rank)
        torch.manual_seed(0)
        dataset = Made(lambda self, i: (i, self.rng.random()), 8, rng=np.random.default_rng(rank))
        return stoker.DataLoader(dataset, 6, True, generator=torch.Generator().manual_seed(rank))

    next(iter(loader := on_rank(0)))
    state, batches = through_a_file(loader.state_dict()), []
    for rank in (0, 1):
        (loader := on_rank(rank)).load_state_dict(state)
        batches.append([*loader, *loader][1])
    assert not any(map(torch.equal, *batches))


@pytest.mark.parametrize("taken", [1, 4])
def test_a_hugging_face_stream_is_whole_again_after_its_resumed_epoch(taken):
    datasets = pytest.importorskip("datasets")

    def build():
        return stoker.DataLoader(
            datasets.Dataset.from_dict({"x": range(8)}).to_iterable_dataset(), 2
        )

    first, second = build(), build()
    batches = iter(first)
    list(itertools.islice(batches, taken))
    second.load_state_dict(through_a_file(first.state_dict()))
    expected = [*batches, *first, *first]
    assert_same([*second, *second, *second][: len(expected)], expected)


def seeded_on_first_use(self, index):
    if self.rng is None:
        self.rng = np.random.default_rng(3)
    return self.rng.random()


@pytest.mark.parametrize("taken", [2, 4])
def test_a_generator_made_on_first_use_goes_on_with_no_workers(taken):
    """Hugging Face's masking collator makes its own so, when it has a seed."""
    unbroken, broken, resumed = (
        stoker.DataLoader(Made(seeded_on_first_use, 8, rng=None), 2) for _ in range(3)
    )
    wanted = [*unbroken, *unbroken]
    got = list(itertools.islice(broken, taken))
    resumed.load_state_dict(broken.state_dict())
    while len(got) < len(wanted):
        got += resumed
    assert_same(got, wanted)
