"""Python values in the cache."""

import numpy as np
import torch
from same_batches import assert_same

from stoker.cache import values
from stoker.cache.client import Cache


def test_stored_values_come_back_whole_and_own_their_memory():
    row, cache = np.arange(6.0), Cache()
    value = {
        "twice": (row, row),
        "layouts": [np.ones((3, 4)).T, np.array(3), np.ones(0), row.astype(">f4"), np.array(["a"])],
        "tensors": [
            torch.rand(4, 5, 3).permute(2, 0, 1),
            torch.tensor(2),
            torch.rand(3).bfloat16(),
        ],
        "many": [np.full(2, n) for n in range(1500)],
    }
    values.put(cache, b"key", values.serialized(value))
    back = values.get(cache, b"key")
    assert_same(back, value)
    assert back["twice"][0] is back["twice"][1] and back["twice"][0].flags.owndata
    assert back["tensors"][2].resize_(999).shape == (999,)
