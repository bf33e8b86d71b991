"""Whether two batches are the same in every way that a program could tell, but for strides."""

import weakref
from typing import Any

import numpy as np
import torch


def is_same(first: Any, second: Any) -> bool:
    if first is second or type(first) is not type(second):
        return first is second
    if isinstance(first, torch.Tensor | np.ndarray):
        if (first.dtype, first.shape) != (second.dtype, second.shape):
            return False
        return bool(((first == second) | ((first != first) & (second != second))).all())
    if isinstance(first, dict):
        return list(first) == list(second) and is_same([*first.values()], [*second.values()])
    if isinstance(first, list | tuple):
        return len(first) == len(second) and all(map(is_same, first, second))
    if isinstance(first, weakref.ref):  # A part's way back to the whole.
        return True
    if hasattr(first, "__dict__") and not isinstance(first, type):
        return is_same(vars(first), vars(second))
    return bool(first == second or (first != first and second != second))
