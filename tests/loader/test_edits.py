"""With no workers a dataset is live, and with workers it is a snapshot, as in torch."""

import itertools
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from same_batches import assert_as_in_torch, assert_read_whole, ran
from torch.utils import data
from torchvision import transforms as v1
from torchvision.datasets import ImageFolder
from toy_data import Made

import stoker
from stoker.fallback import Event
from stoker.loader import limits

COUNT, OFFSET = 24, 0


def prepare(value):
    return value


class Holds(data.Dataset):
    factor = 1

    def __init__(self):
        self.x, self.wide = torch.arange(COUNT * 1.0), torch.zeros(COUNT, 200)
        self.a, self.labels = np.zeros((COUNT, 4)), [0] * COUNT
        self.step, self.mean, self.shape = (
            torch.tensor(0),
            torch.zeros(2, dtype=torch.int32),
            [2, 2],
        )
        self.config, self.modes = {"scale": 1}, ["a"]
        self.table = pd.DataFrame({"label": [0] * COUNT, "other": 1})

    def __len__(self):
        return COUNT

    def scaled(self, value):
        return value * self.factor * self.config["scale"]

    def __getitem__(self, index):
        extra = self.extra if hasattr(self, "extra") else OFFSET
        return {
            "x": prepare(self.scaled(self.x[index])) + extra,
            "wide": self.wide[index],
            "a": self.a[index].reshape(self.shape),
            "label": (self.labels[index], self.table["label"].iloc[index]),
            "row": self.table.iloc[index]["label"],
            "constants": (int(self.step), self.mean.float(), "b" in self.modes, len(self.table)),
        }


def relabel(dataset, _):
    dataset.table.loc[:, "label"] += 1


#: Each takes the dataset and a MonkeyPatch.
EDITS = {
    "tensor in place": lambda d, _: d.wide.add_(1),
    "small tensor in place": lambda d, _: d.x.add_(1),
    "through NumPy": lambda d, _: d.wide.numpy().fill(7),
    "new tensor": lambda d, _: setattr(d, "x", d.x + 1),
    "new data": lambda d, _: setattr(d.wide, "data", d.wide + 1),
    "new dtype": lambda d, _: setattr(d.wide, "data", d.wide.double()),
    "array": lambda d, _: d.a.fill(3),
    "list": lambda d, _: d.labels.__setitem__(slice(None), [n + 1 for n in d.labels]),
    "counter": lambda d, _: d.step.add_(1),
    "cast constant": lambda d, _: d.mean.add_(1),
    "shape": lambda d, _: d.shape.__setitem__(slice(None), [4, 1]),
    "dict": lambda d, _: d.config.update(scale=d.config["scale"] + 1),
    "member": lambda d, _: d.modes.__setitem__(0, "b"),
    "new attribute": lambda d, _: setattr(d, "extra", 5),
    "shadowed": lambda d, _: setattr(d, "factor", 3),
    "column": relabel,
    "other column": lambda d, _: d.table.__setitem__("other", 0.5),
    "class attribute": lambda _, patch: patch.setattr(Holds, "factor", 2),
    "method": lambda _, patch: patch.setattr(Holds, "scaled", lambda self, value: value - 1),
    "global": lambda _, patch: patch.setattr(sys.modules[__name__], "OFFSET", 9),
    "function": lambda _, patch: patch.setattr(sys.modules[__name__], "prepare", torch.neg),
}


def edited(kind, edits, **options):
    """Three epochs. `edits` are by the count of batches so far; -1 is just after `iter()`."""
    dataset, seen = Holds(), []
    with pytest.MonkeyPatch.context() as patch:
        loader = kind(dataset, 8, True, **options)
        edited.loader = loader if kind is stoker.DataLoader else None
        for _ in range(3):
            batches = iter(loader)
            if -1 in edits and not seen:
                EDITS[edits[-1]](dataset, patch)
            for batch in batches:
                seen.append(batch)
                if len(seen) in edits:
                    EDITS[edits[len(seen)]](dataset, patch)
    return seen


@pytest.mark.parametrize("name", EDITS)
def test_with_no_workers_each_edit_shows_in_the_next_batch(name):
    assert_as_in_torch(lambda kind: edited(kind, {1: name}))
    assert ran(edited.loader)[Event.WHOLE_BATCH]
    if name not in ("method", "function"):
        assert_read_whole(edited.loader)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    st.dictionaries(st.integers(-1, 8), st.sampled_from(list(EDITS)), min_size=1, max_size=4),
    st.integers(0, 2),
    st.booleans(),
    st.booleans(),
)
def test_edits_show_when_they_would_in_torch(edits, workers, persistent, copies):
    options = {"num_workers": workers, "persistent_workers": persistent and workers > 0}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(limits, "COPY_BYTES", limits.COPY_BYTES * copies)
        assert_as_in_torch(lambda kind: edited(kind, edits, **options))


@pytest.mark.parametrize("copies", [False, True])
def test_a_small_dataset_is_copied_in_place_of_workers(copies, monkeypatch):
    monkeypatch.setattr(limits, "COPY_BYTES", limits.COPY_BYTES * copies)
    assert_as_in_torch(lambda kind: edited(kind, {1: "array"}, num_workers=2))
    assert_read_whole(edited.loader)
    assert ("no worker process" in " ".join(edited.loader.explain().split())) == copies


def test_auto_does_not_see_a_name_that_is_bound_during_the_epoch(monkeypatch):
    monkeypatch.setattr(limits, "LOOK_SECONDS", 0)
    dataset = Made(lambda self, i: self.x[i], 400, x=np.zeros(5000))
    batches = iter(loader := stoker.DataLoader(dataset, 2, num_workers="auto"))
    dataset.x = np.ones(5000)
    assert (sum(batches).sum(), sum(loader).sum()) == (0, 400)
    assert_read_whole(loader)


def test_auto_drops_what_it_read_ahead_of_a_change_in_place(monkeypatch):
    monkeypatch.setattr(limits, "LOOK_SECONDS", 0)
    dataset = Made(lambda self, i: self.x[i] + self.add[0], 400, x=np.zeros(5000), add=[0])
    batches = iter(stoker.DataLoader(dataset, 2, num_workers="auto"))
    assert [next(batches).sum() for _ in range(3)] == [0, 0, 0]
    dataset.add[0] = 1
    assert next(batches).tolist() == [1, 1]


@pytest.mark.parametrize("in_tuples", [False, True])
def test_workers_see_edits_to_shared_tensors_in_a_list(in_tuples):
    def run(kind):
        shared = torch.zeros(100, 2).share_memory_()
        rows = [(row, 0) if in_tuples else row for row in shared]
        loader = kind(rows, 100, num_workers=2, persistent_workers=True)
        return [(list(loader), shared.add_(1).sum()) for _ in range(2)]

    assert_as_in_torch(run)


def test_a_large_array_is_not_computed_with_ahead_of_its_batch():
    def run(kind):
        dataset = Made(lambda self, i: (self.x.float()[i], int(self.x[5])), 4, x=torch.arange(5000))
        return [(batch, dataset.x.add_(1)[0].item()) for batch in kind(dataset, 2)]

    assert_as_in_torch(run)


@pytest.mark.parametrize(
    "fetch", [lambda self, i: self.y[50:][i], lambda self, i: self.y[self.task] + i]
)
def test_a_part_of_a_long_list_is_not_taken_ahead_of_its_batch(fetch):
    def run(kind):
        dataset = Made(fetch, 4, y=list(range(200)), task=np.int64(2))
        return [(batch, dataset.y.reverse()) for batch in kind(dataset, 2)]

    assert_as_in_torch(run)


@pytest.mark.parametrize("length", [13, 401])
@pytest.mark.parametrize("odd", [6, -1])
def test_workers_start_at_once_for_rows_that_a_copy_cannot_give(length, odd):
    def run(kind):
        labels = list(range(length))
        labels[odd] += 0.5
        dataset = Made(lambda self, i: self.y[i] * self.scale, length, y=labels, scale=1)
        batches = iter(kind(dataset, 2, num_workers=1))
        dataset.scale = 2
        return list(batches)

    assert_as_in_torch(run)


def test_workers_do_not_see_a_transform_that_is_swapped_later(image_folder):
    def resized(side):
        return v1.Compose([v1.Resize((side, side)), v1.ToTensor()])

    def run(kind):
        base = ImageFolder(image_folder, resized(8))
        run.loader = kind(data.Subset(base, range(9)), num_workers=2)
        batches = iter(run.loader)
        base.transform = resized(16)
        return list(batches)

    assert_as_in_torch(run)
    assert_read_whole(run.loader)


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("size", [1, 5000])
def test_shared_memory_is_live_in_workers_too(workers, size):
    shared = torch.zeros(400, size).share_memory_()
    batches = iter(stoker.DataLoader(data.TensorDataset(shared), 4, num_workers=workers))
    next(batches)
    shared.fill_(1)
    assert all(x.all() for (x,) in itertools.islice(batches, 3, None))


def test_a_counter_under_an_endless_sampler():
    def run(kind):
        dataset = Made(lambda self, i: (i, int(self.step)), 8, step=torch.tensor(0).share_memory_())
        batches = iter(kind(dataset, 4, sampler=itertools.cycle(range(8))))
        return [(dataset.step.fill_(step).item(), next(batches)) for step in range(9)]

    assert_as_in_torch(run)


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("drop_last", [False, True])
def test_a_batch_size_that_grows(workers, drop_last):
    def run(kind):
        loader = run.loader = kind(
            list(range(300)), 4, True, num_workers=workers, drop_last=drop_last
        )
        seen = []
        for batch in loader:
            seen.append(batch)
            loader.batch_sampler.batch_size = 4 + len(seen) // 7
        return seen

    assert_as_in_torch(run)
    assert_read_whole(run.loader)


def test_a_tensor_may_move_or_be_resized():
    def run(kind):
        values = torch.ones(50_000, 64)
        batches = iter(kind(data.TensorDataset(values), 8))
        seen = [next(batches)]
        values.share_memory_().mul_(
            2
        )  # As starting a spawned worker does. The old memory is freed.
        small = torch.zeros(8, 2)
        return (
            seen,
            next(batches),
            list(kind(data.TensorDataset(small), 4)),
            small.resize_(16, 2).shape,
        )

    assert_as_in_torch(run)


def test_get_worker_info_is_not_none_with_workers():
    dataset = Made(lambda _, i: data.get_worker_info() is None, 4)
    for workers in (2, "auto"):
        assert not any(stoker.DataLoader(dataset, num_workers=workers))


@pytest.mark.parametrize("workers", [0, 2])
def test_a_samplers_indices_that_are_edited_during_the_epoch(workers):
    def run(kind):
        sampler = data.SubsetRandomSampler(list(range(24)))
        loader = kind(data.TensorDataset(torch.arange(99)), 2, sampler=sampler, num_workers=workers)
        batches, got = iter(loader), []
        sampler.indices = list(range(24, 48))
        for batch in batches:
            got.append(batch)
            sampler.indices[:] = [index + 1 for index in sampler.indices]
        if kind is stoker.DataLoader:
            assert_read_whole(loader)
        return got

    assert_as_in_torch(run)
