"""`stoker.cached` never freezes a random sample."""

import random

import numpy as np
import pytest
import torch
from same_batches import assert_same, outcome
from torch.utils import data
from toy_data import Calls

import stoker


def epochs(dataset):
    return [list(data.DataLoader(dataset, 8, shuffle=True)) for _ in range(3)]


def test_a_rare_augmentation_still_varies():
    dataset = Calls(lambda index: -index if torch.rand(1) < 0.01 else index, 200)
    wanted = outcome(epochs, dataset)
    assert any((batch < 0).any() for batch in wanted[0][2])
    with pytest.warns(UserWarning, match="are not cached"):
        assert_same(outcome(epochs, stoker.cached(dataset)), wanted)


@pytest.mark.parametrize(
    "sample",
    [
        lambda index: random.random() if index == 40 else 0,
        lambda _: np.random.default_rng().random(),
    ],
    ids=["only a late sample", "a generator with no seed"],
)
def test_random_samples_are_refused(sample):
    with pytest.raises(stoker.StokerError, match="would freeze"):
        list(data.DataLoader(stoker.cached(Calls(sample, 41))))


@pytest.mark.parametrize("threads", [None, 2])
def test_samples_that_are_fixed_by_their_own_seed_are_kept(threads):
    made = []

    def sample(index):
        made.append(index)
        if threads:
            return np.random.default_rng(index).random()
        np.random.seed(index)
        return np.random.rand()

    dataset = stoker.cached(Calls(sample, 40), transform=lambda value: value + random.random())
    loader = stoker.DataLoader(dataset, 8, threads=threads)
    list(loader)
    made.clear()
    list(loader)
    assert not made
