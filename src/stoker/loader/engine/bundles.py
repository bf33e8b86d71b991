"""Small batches that are read many at a time, and cut apart: their cost is all in the calls."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import torch

from stoker.loader.engine import limits
from stoker.loader.plan import Rows


def bundle_size(batch: Any) -> int:
    """How many batches like this one to read at once."""
    return min(limits.BUNDLE_BATCHES, limits.BUNDLE_BYTES // max(1, _n_bytes(batch)))


def read_together(read: Callable[[Rows], Any], keys: Sequence[Rows]) -> Iterable[Any]:
    """The batches, which must be of one size. Each tensor's storage covers only itself."""
    if len(set(map(len, keys))) > 1:
        raise ValueError("the batches differ in size")
    return _cut(read(np.concatenate(keys)), len(keys))


def _n_bytes(value: Any) -> int:
    if type(value) is torch.Tensor:
        return value.nbytes
    if type(value) in (list, dict):
        return sum(map(_n_bytes, value.values() if type(value) is dict else value))
    return 0


def _cut(value: Any, count: int) -> Iterable[Any]:
    if type(value) is torch.Tensor:
        return map(torch.from_numpy, value.numpy().reshape(count, -1, *value.shape[1:]))
    if type(value) is dict:
        fields = zip(*[_cut(field, count) for field in value.values()], strict=True)
        return (dict(zip(value, batch, strict=True)) for batch in fields)
    if isinstance(value[0], str | bytes):
        size = len(value) // count
        return (value[start : start + size] for start in range(0, len(value), size))
    return map(type(value), zip(*[_cut(field, count) for field in value], strict=True))
