"""Compares batches as strictly as users could: types, structure, dtypes, strides and values."""

import numpy as np
import torch


def assert_same(got, wanted, tolerance=0.0):
    assert type(got) is type(wanted)
    if isinstance(wanted, torch.Tensor):
        assert (got.dtype, got.shape, got.stride()) == (wanted.dtype, wanted.shape, wanted.stride())
        assert got.untyped_storage().nbytes() == got.nbytes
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
