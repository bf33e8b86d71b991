"""Stacks MetaTensors in the loader's buffers. In a worker, MONAI would use new shared memory."""

import sys
from collections.abc import Callable
from typing import Any

import torch
from monai.data import MetaTensor
from torch.utils.data import get_worker_info

from stoker.compat.loading import stock_tensor_rule
from stoker.patching.patches import Patch, fetch
from stoker.patching.stacking import LARGE_BYTES
from stoker.reading import is_dense


def patches() -> list[Patch]:
    """MONAI's rule for MetaTensors imports torch's rule for tensors at each call."""
    if stock_tensor_rule is None:
        return []
    home = sys.modules[stock_tensor_rule.__module__]
    return [Patch(home, stock_tensor_rule.__name__, _stack, stock_tensor_rule)]


def _stack(rule: Callable[..., Any], batch: Any, **options: Any) -> Any:
    if not all(type(each) is MetaTensor for each in batch):
        return rule(batch, **options)
    if get_worker_info() is None and batch[0].as_tensor().nbytes < LARGE_BYTES:
        return rule(batch, **options)  # The checks would cost more than a buffer saves.
    first, *others = (each.as_tensor() for each in batch)
    is_even = all(each.shape == first.shape and each.dtype is first.dtype for each in others)
    if not (is_even and all(map(is_dense, (first, *others))) and _has_channels_first(first)):
        return rule(batch, **options)
    out = fetch.resources.allocate_batch((len(batch), *first.shape), first.dtype)
    return torch.stack(batch, 0, out=out)


def _has_channels_first(tensor: torch.Tensor) -> bool:
    """Otherwise torch may give the stack another memory format."""
    strides = tensor.stride()
    return list(strides) == sorted(strides, reverse=True)
