"""`explain()` says when a reseeded generator has made the batches differ from torch's."""

import numpy as np
import pytest
import torch

import stoker


class Noisy:
    def __init__(self, draws):
        self.generator, self.draws = np.random.RandomState(0), draws

    def __len__(self):
        return 4

    def __getitem__(self, index):
        return self.generator.rand() if self.draws else float(index)


def seed_it(worker):
    torch.utils.data.get_worker_info().dataset.generator.seed(worker)


@pytest.mark.parametrize(
    ("draws", "options", "differs"),
    [
        (True, {"shuffle": True}, True),
        (False, {"shuffle": True}, False),
        (True, {"shuffle": True, "worker_init_fn": seed_it}, False),
        (True, {}, False),
    ],
)
def test_it_is_told_exactly_when_the_batches_differ(draws, options, differs):
    epochs = []
    for kind in (torch.utils.data.DataLoader, stoker.DataLoader):
        torch.manual_seed(0)
        loader = kind(Noisy(draws), 2, num_workers=1, **options)
        epochs.append([batch.tolist() for batch in loader])
    assert (epochs[0] != epochs[1]) == differs
    assert ("Random draws differ from torch's" in str(loader.explain())) == differs
