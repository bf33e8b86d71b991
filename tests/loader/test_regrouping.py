"""To read whole batches, or many at a time, must not show in them."""

import itertools

import numpy as np
import pytest
import torch
from same_batches import assert_as_in_torch, assert_same
from torch.utils import data
from toy_data import Calls, Made

import stoker

BOOLS = torch.ones(8, 2, 3, dtype=torch.bool)
DATASETS = {
    "optional key": [{"x": k, "mask": 1} if k == 2 else {"x": k} for k in range(8)],
    "key order": [{"x": k, "y": 1} if k < 2 else {"y": 1, "x": k} for k in range(8)],
    "mixed numbers": [0.5 if k == 2 else k for k in range(8)],
    "mixed lists": Made(lambda s, i: torch.tensor(s.x[i]), 8, x=[[1, 0.5]] * 2 + [[1, 2]] * 6),
    "mixed parts": data.TensorDataset(torch.ones(4)) + data.TensorDataset(torch.ones(4).double()),
    "NumPy on a tensor": Made(lambda s, i: np.transpose(s.x[i]), 8, x=BOOLS),
    "hash": Made(lambda _, i: (i + 1) * 1103515245 % 2147483647 * 1103515245 * 48271 % 1000, 8),
    "cube": Made(lambda _, i: (i + 2**30) * (i + 2**30) * (i + 2**30) // 2**30 // 2**30, 8),
    "large items": Made(lambda s, i: (s.x[i] + i) % 7, 8, x=[k * 2**62 for k in range(8)]),
}


@pytest.mark.parametrize("workers", [0, 2, "auto"])
@pytest.mark.parametrize("name", DATASETS)
def test_each_batch_has_its_own_keys_and_dtypes(name, workers):
    got = list(
        stoker.DataLoader(DATASETS[name], 2 if name != "optional key" else 1, num_workers=workers)
    )
    assert_same(got, list(data.DataLoader(DATASETS[name], 2 if name != "optional key" else 1)))


@pytest.mark.parametrize("workers", [2, "auto"])
@pytest.mark.parametrize("own_code", [False, True])
def test_a_batch_has_the_grad_mode_in_which_it_is_taken(workers, own_code):
    dataset = data.TensorDataset(torch.zeros(64, 3))
    loader = stoker.DataLoader(
        Calls(dataset.__getitem__, 64) if own_code else dataset, 2, num_workers=workers
    )
    batches = iter(loader)
    next(batches)
    with torch.inference_mode():
        next(batches)
    assert not any(x.is_inference() for (x,) in batches)


@pytest.mark.parametrize("workers", [0, 2])
def test_an_endless_random_sampler(workers):
    def run(kind):
        sampler = data.RandomSampler(range(8), replacement=True, num_samples=int(1e100))
        return list(
            itertools.islice(kind(list(range(8)), 4, sampler=sampler, num_workers=workers), 40)
        )

    assert_as_in_torch(run)


@pytest.mark.parametrize("workers", [0, 2])
def test_keys_that_no_row_has(workers):
    def run(kind):
        sampler = data.SubsetRandomSampler([0, 1, 2, 3, -1, -2])
        return list(
            kind(data.TensorDataset(torch.arange(9)), 1, sampler=sampler, num_workers=workers)
        )

    assert_as_in_torch(run)
