"""Compares batches as strictly as users could: types, structure, dtypes, strides and values."""

import random

import numpy as np
import torch
from torch.utils import data

import stoker
from stoker.fallback import Event
from stoker.loader.swap import engine_of


def assert_same(got, wanted, tolerance=0.0):
    assert type(got) is type(wanted)
    if isinstance(wanted, torch.Tensor):
        assert (got.dtype, got.shape, got.stride()) == (wanted.dtype, wanted.shape, wanted.stride())
        is_view = wanted.untyped_storage().nbytes() > wanted.nbytes  # Only where nothing collates.
        assert is_view or got.untyped_storage().nbytes() == got.nbytes
        torch.testing.assert_close(got, wanted, rtol=0, atol=tolerance, equal_nan=True)
    elif isinstance(wanted, np.ndarray):
        np.testing.assert_array_equal(got, wanted, strict=True)
    elif isinstance(wanted, dict):
        assert list(got) == list(wanted)
        assert_same(list(got.values()), list(wanted.values()), tolerance)
    elif isinstance(wanted, list | tuple):
        assert len(got) == len(wanted)
        for part, wanted_part in zip(got, wanted, strict=True):
            assert_same(part, wanted_part, tolerance)
    else:
        assert got == wanted


def outcome(run, kind, seed=0):
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)
    return run(kind), random.random(), np.random.rand(), torch.rand(1)


def assert_as_in_torch(run, seed=0, tolerance=0.0):
    """`run` takes a loader's class. The generators must end up in the same states too."""
    wanted = outcome(run, data.DataLoader, seed)
    assert_same(outcome(run, stoker.DataLoader, seed), wanted, tolerance)


def ran(loader):
    """The loader's counts of what really ran."""
    return engine_of(loader).report.tally


def assert_read_whole(loader):
    tally = ran(loader)
    assert tally[Event.WHOLE_BATCH] and not tally[Event.SAMPLE_BATCH], tally
    assert not tally.reasons
