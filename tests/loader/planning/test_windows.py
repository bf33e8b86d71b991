"""Windows of tokens and large rows, as people read them from arrays and mapped files."""

import random

import numpy as np
import pytest
import torch
from same_batches import assert_as_in_torch, assert_read_whole, ran
from torch.utils import data
from toy_data import Made

from stoker.fallback import Event
from stoker.loader import limits

TOKENS, WIDTH = 12_000, 1024


@pytest.fixture
def path(tmp_path):
    tokens = np.random.default_rng(0).integers(50_000, size=TOKENS, dtype=np.uint16)
    tokens.tofile(tmp_path / "tokens.bin")
    np.save(tmp_path / "tokens.npy", tokens)
    return tmp_path / "tokens.bin"


def pair(tokens, start):
    chunk = torch.from_numpy(tokens[start : start + WIDTH + 1].astype(np.int64))
    return chunk[:-1], chunk[1:]


def held(self, index):
    return pair(self.tokens, index * 100)


def mapped_anew(self, index):
    return pair(np.memmap(self.path, dtype=np.uint16, mode="r"), index)


def loaded_anew(self, index):
    return pair(np.load(self.npy, mmap_mode="r"), index)


def opened_once(self, index):
    if self.tokens is None:
        self.tokens = np.memmap(self.path, dtype=np.uint16, mode="r")
    return pair(self.tokens, index)


def drawn(self, index):
    first, second = random.randint(0, 99), np.random.randint(len(self.tokens) - WIDTH - 1)
    third = torch.randint(5, 99, (1,)).item()
    return pair(self.tokens, first + index), pair(self.tokens, second), third, random.randrange(9)


def compared(make, edit=None, size=20, **options):
    """Gives stoker's loader, after two epochs."""
    loaders = []

    def run(kind):
        dataset, batches = make(), []
        sampler = data.RandomSampler(dataset, replacement=True)
        loaders.append(kind(dataset, size, sampler=sampler, **options))
        for _ in range(2):
            for batch in loaders[-1]:
                batches.append(batch)
                if edit and len(batches) == 1:
                    edit(dataset)
        return batches

    assert_as_in_torch(run)
    return loaders[-1]


def has_no_workers(loader):
    return "no worker process" in " ".join(loader.explain().split())


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("get", [held, mapped_anew, loaded_anew, drawn])
def test_windows_are_read_whole(path, get, workers):
    fields = {"tokens": np.memmap(path, np.uint16, "r"), "npy": path.with_suffix(".npy")}
    dataset = Made(get, 60, path=path, **fields)
    loader = compared(lambda: data.random_split(dataset, [50, 10])[0], num_workers=workers)
    assert_read_whole(loader)
    assert has_no_workers(loader) == (workers > 0 and get is held)


def test_a_file_that_the_first_sample_opens_is_then_read_whole(path):
    tally = ran(compared(lambda: Made(opened_once, 60, path=path, tokens=None)))
    assert (tally[Event.SAMPLE_BATCH], tally[Event.WHOLE_BATCH]) == (1, 5)


def test_a_file_that_is_replaced_is_mapped_again(path):
    def write(tokens):
        tokens.astype(np.uint16).tofile(new := path.with_suffix(".new"))
        new.replace(path)

    def make():
        write(np.arange(TOKENS))
        return Made(mapped_anew, 60, path=path)

    assert_read_whole(compared(make, lambda dataset: write(np.ones(TOKENS))))


def test_a_small_file_that_shrinks_is_not_read_past_its_end(path):
    def get(self, index):
        return np.memmap(self.path, np.int64, "r")[index]

    def make():
        np.arange(1000).tofile(path)
        return Made(get, 60, path=path)

    assert_read_whole(compared(make, lambda dataset: np.ones(60, np.int64).tofile(path)))


def test_workers_start_at_once_where_a_snapshot_would_not_cover_a_batch():
    def get(self, index):
        return self.values[index]

    def run(kind):
        dataset = Made(get, 8, values=[1, np.int64(2)] * 4)
        batches = iter(kind(dataset, 4, num_workers=1))
        dataset.values[:] = [0] * 8
        return list(batches)

    assert_as_in_torch(run)


def test_draws_are_taken_back_from_a_batch_that_is_not_read_whole():
    dataset = Made(cut_short, 40, x=np.arange(2000))
    tally = ran(compared(lambda: dataset, size=1))
    assert tally[Event.WHOLE_BATCH] and tally[Event.SAMPLE_BATCH]


def cut_short(self, index):
    start = random.randrange(1100)
    return self.x[start : start + 1000]


@pytest.mark.parametrize("persistent", [False, True])
@pytest.mark.parametrize("mode", [None, "c"])
def test_a_snapshot_does_not_see_later_edits(path, mode, persistent, monkeypatch):
    monkeypatch.setattr(limits, "COPY_BYTES", 4 * TOKENS)  # Too few for a copy of each window.

    def make():
        tokens = np.memmap(path, np.uint16, mode) if mode else np.fromfile(path, np.uint16)
        return data.Subset(Made(lambda self, i: pair(self.x, i), 300, x=tokens), [*range(300)])

    def edit(subset):
        subset.dataset.x[:] = 7
        subset.indices.reverse()

    loader = compared(make, edit, 100, num_workers=1, persistent_workers=persistent)
    assert_read_whole(loader)
    assert has_no_workers(loader) == (mode is None)


MEAN = np.float32(3)


@pytest.mark.parametrize(
    "get",
    [
        lambda self, i: self.floats[i] * 0.5,
        lambda self, i: (self.bytes[i].astype(np.float32) - MEAN) / 7,
        lambda self, i: self.bytes[i] / 255,
        lambda self, i: (torch.from_numpy(self.bytes[i]).float() / 255 - self.offsets) * 3,
        lambda self, i: torch.from_numpy(self.floats[i, ::2]).double(),
    ],
)
def test_large_rows_are_computed_in_their_place(get):
    rng = np.random.default_rng(0)
    floats = rng.random((7, 40_000, 2), np.float32)
    fields = {"floats": floats, "bytes": (floats * 255).astype(np.uint8), "offsets": torch.rand(2)}
    assert_read_whole(compared(lambda: Made(get, 7, **fields), size=3))
