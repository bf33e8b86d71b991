"""`stoker.enable()`."""

import pytest
import torch
from same_batches import assert_read_whole
from torch.utils import data
from toy_data import Calls, flat

import stoker
from stoker.loader import swap


@pytest.fixture(autouse=True)
def undone(monkeypatch):
    for owner, name in (
        (data.DataLoader, "_get_iterator"),
        (swap, "_swapped"),
        (swap, "_overrides"),
    ):
        monkeypatch.setattr(owner, name, getattr(owner, name))


def test_torchs_loaders_run_on_the_engine():
    loader = data.DataLoader(torch.arange(9), 2)
    stoker.enable()
    assert flat(loader) == list(range(9))
    assert_read_whole(loader)


@pytest.mark.parametrize("kind", [data.DataLoader, stoker.DataLoader])
def test_its_options_apply_to_every_loader(kind):
    dataset = Calls(lambda _: getattr(data.get_worker_info(), "num_workers", 0), 4)
    loader = kind(dataset, num_workers=1, timeout=30)
    for count in (2, 0):
        stoker.enable(num_workers=count, cache=False)
        assert flat(loader) == [count] * 4 and swap.engine_of(loader).cache is None


@pytest.mark.parametrize("bad", [{"num_workers": -1}, {"cache": "lots"}, {"threads": "many"}])
def test_a_bad_option_changes_nothing(bad):
    with pytest.raises(stoker.StokerError):
        stoker.enable(**bad)
    assert not swap.runs_on_engine(data.DataLoader([]))
