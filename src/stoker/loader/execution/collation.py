"""torch's default collation, writing large tensors into memory that the caller provides."""

import mmap
from collections.abc import Sequence
from contextlib import suppress
from functools import cache, partial
from typing import Any

import numpy as np
import torch

from stoker.compat import loading
from stoker.loader import limits
from stoker.patching.copying import copy_into, stack_into
from stoker.reading import Allocate, fresh, is_dense

_DTYPES = {
    np.dtype(name): getattr(torch, name)
    for name in (
        "bool",
        "uint8",
        "int8",
        "int16",
        "int32",
        "int64",
        "float16",
        "float32",
        "float64",
    )
}


def stack(
    tensors: Sequence[Any], *, collate_fn_map: Any = None, allocate: Allocate = fresh
) -> torch.Tensor:
    """torch's rule for tensors as it runs in a worker, except that mixed dtypes are promoted."""
    first = tensors[0]
    if first.is_nested or first.layout is not torch.strided:
        return loading.stock_tensor_rule(tensors)  # It refuses them.
    if first.nbytes * len(tensors) >= limits.RECYCLED_BYTES and all(
        is_plain(tensor) and tensor.dtype is first.dtype and tensor.shape == first.shape
        for tensor in tensors
    ):
        _keep_freed_samples()
        return stack_into(allocate((len(tensors), *first.shape), first.dtype), tensors)
    batch = torch.stack(tuple(tensors))
    return batch if batch.is_contiguous() else batch.contiguous()


def is_plain(value: Any) -> bool:
    return type(value) is torch.Tensor and is_dense(value)


def _is_forward(value: Any) -> bool:
    """Whether it is an array with no negative stride, which torch would refuse."""
    return type(value) is np.ndarray and not (value.ndim and min(value.strides) < 0)


def _is_channels_last(value: Any) -> bool:
    """As a clip is after `permute(0, 3, 1, 2)`. Without workers, torch's batch keeps the layout."""
    is_array = isinstance(value, np.ndarray)
    if value.ndim < 4 or not (is_array or (value.layout is torch.strided and not value.is_nested)):
        return False
    strides = value.strides if is_array else value.stride()
    return strides[1] < strides[-1]


def avoid_torchs_shared_memory() -> None:
    """For a worker: `default_collate`, called by the user's code, would use /dev/shm there."""
    if loading.collate_rules.get(torch.Tensor) is loading.stock_tensor_rule:
        loading.collate_rules[torch.Tensor] = stack


def collate(samples: Any, allocate: Allocate, for_worker: bool) -> Any:
    """No sample is copied before the last is made, as that one may edit the others' memory."""
    rules = loading.collate_rules
    if (
        rules.get(torch.Tensor) in (loading.stock_tensor_rule, stack)
        and rules.get(np.ndarray) is loading.stock_array_rule
    ):
        rules = rules | {
            torch.Tensor: partial(_tensors, allocate, for_worker),
            np.ndarray: partial(_arrays, allocate, for_worker),
        }
    return loading.collate(samples, collate_fn_map=rules)


def _tensors(
    allocate: Allocate, for_worker: bool, tensors: Sequence[Any], *, collate_fn_map: Any
) -> torch.Tensor:
    if not for_worker and _is_channels_last(tensors[0]):
        return torch.stack(tuple(tensors))
    return stack(tensors, allocate=allocate)


def _arrays(
    allocate: Allocate, for_worker: bool, arrays: Sequence[Any], *, collate_fn_map: Any
) -> torch.Tensor:
    first = arrays[0]
    if (
        first.dtype not in _DTYPES
        or (not for_worker and _is_channels_last(first))
        or not all(
            _is_forward(array) and array.dtype == first.dtype and array.shape == first.shape
            for array in arrays
        )
    ):
        return loading.stock_array_rule(arrays, collate_fn_map=collate_fn_map)
    batch = allocate((len(arrays), *first.shape), _DTYPES[first.dtype])
    rows = batch.numpy()
    if first.nbytes >= limits.RECYCLED_BYTES:
        _keep_freed_samples()
        for row, array in zip(rows, arrays, strict=True):
            copy_into(row, array)
    elif first.ndim:
        np.concatenate(arrays, out=rows.reshape(len(arrays) * len(first), *first.shape[1:]))
    else:
        rows[:] = arrays
    return batch


@cache
def _keep_freed_samples() -> None:
    """glibc gives a batch's samples back to the system, and the next batch pays for fresh pages.

    But once it has freed a large block, it keeps up to twice that size. This one is never touched.
    """
    with suppress(MemoryError):
        np.empty(limits.HEAP_BLOCK_BYTES - 2 * mmap.PAGESIZE, np.uint8)
