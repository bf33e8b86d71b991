"""Turns a state into what `torch.load(weights_only=True)` accepts, and back."""

from collections import deque
from typing import Any

import numpy as np
import torch

TAG = "stoker.type"


def to_plain(value: Any) -> Any:
    """Raises TypeError for an object that only pickle could save."""
    if isinstance(value, np.ndarray) and value.ndim == 1 and value.dtype.kind in "iu":
        return {TAG: "array", "items": value.tolist(), "dtype": value.dtype.str}
    if isinstance(value, np.ndarray | np.generic):
        return {TAG: "array", "items": to_plain(value.tolist()), "dtype": value.dtype.str}
    if value is None or type(value) in (bool, int, float, str, bytes, torch.Tensor):
        return value
    if isinstance(value, dict):
        return {_plain_key(key): to_plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(to_plain, value))
    if isinstance(value, set):
        return {TAG: "set", "items": to_plain(list(value))}
    if isinstance(value, deque):
        return {TAG: "deque", "items": to_plain(list(value)), "maxlen": value.maxlen}
    raise TypeError(f"it holds a {type(value).__name__}, which a checkpoint can't safely hold")


def _plain_key(key: Any) -> Any:
    return to_plain(key.item() if isinstance(key, np.generic) else key)


def from_plain(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return value.cpu()  # `map_location` may have moved it.
    if isinstance(value, list | tuple):
        return type(value)(map(from_plain, value))
    if not isinstance(value, dict):
        return value
    fields = {key: from_plain(item) for key, item in value.items()}
    match fields.get(TAG):
        case "array":
            return np.array(fields["items"], fields["dtype"])[()]
        case "set":
            return set(fields["items"])
        case "deque":
            return deque(fields["items"], fields["maxlen"])
    return fields
