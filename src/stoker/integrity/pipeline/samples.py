"""Takes any sample apart into arrays and plain values, to copy, compare and recognise it."""

import hashlib
import os
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from PIL import Image

from stoker.inspection.code import package_of
from stoker.inspection.samples import MAX_DEPTH, Members, leaves, members_of
from stoker.redaction import redact

#: A sample's arrays and plain values, by their spelling in it: `[0]`, `['label']`.
Fields = dict[str, Any]
MAX_MEMBERS = 256
_NUMBERS = (bool, int, float, np.number, np.bool_)
_LEAVES = (torch.Tensor, np.ndarray, *_NUMBERS, str, bytes, type(None), Image.Image, os.PathLike)


def fields_of(sample: Any) -> Fields:
    """Arrays are views where they can be, so later edits to the sample show."""
    return {path: _plain(leaf) for path, leaf in leaves_of(sample)}


def leaves_of(sample: Any) -> Iterator[tuple[str, Any]]:
    """The fields, each still of its own type."""
    return leaves(sample, _members, max_depth=MAX_DEPTH, max_members=MAX_MEMBERS)


def frozen(sample: Any) -> Fields:
    """Fields that no later edit can change."""
    return {k: v.copy() if isinstance(v, np.ndarray) else v for k, v in fields_of(sample).items()}


def _members(value: Any) -> Members | None:
    if isinstance(value, _LEAVES) or (isinstance(value, list) and value and _are_numbers(value)):
        return None
    if isinstance(value, type):
        return []
    if package_of(value) == "torch_geometric" and hasattr(value, "to_dict"):
        return members_of(value.to_dict())
    if hasattr(type(value), "to_numpy") and not isinstance(value, Mapping):
        return [("", value.to_numpy())]
    return members_of(value)


def _plain(leaf: Any) -> Any:
    if isinstance(leaf, torch.Tensor):
        return _as_array(leaf)
    if leaf is None or isinstance(leaf, str | bytes):
        return leaf
    if isinstance(leaf, os.PathLike):
        return os.fspath(leaf)
    if isinstance(leaf, np.ndarray) and leaf.dtype == object:
        return repr(leaf.tolist())
    return np.asarray(leaf)


def _are_numbers(values: list[Any]) -> bool:
    return all(issubclass(kind, _NUMBERS) for kind in set(map(type, values)))


def _as_array(tensor: torch.Tensor) -> np.ndarray:
    if tensor.is_nested:
        tensor = torch.cat([part.flatten() for part in tensor.unbind()])
    elif tensor.layout != torch.strided:
        tensor = tensor.to_sparse_coo().coalesce().values()
    try:
        return tensor.numpy(force=True)
    except TypeError:  # NumPy lacks bfloat16 and the like.
        return tensor.float().numpy(force=True)


def differences(first: Fields, second: Fields) -> list[str]:
    """The fields that differ by more than rounding."""
    return [
        path
        for path in first | second
        if path not in first or path not in second or not _same(first[path], second[path])
    ]


def _same(first: Any, second: Any) -> bool:
    if not isinstance(first, np.ndarray) or not isinstance(second, np.ndarray):
        return type(first) is type(second) and first == second
    if first.shape != second.shape:
        return False
    if np.array_equal(first, second):
        return True
    rounds = first.dtype.kind in "fc" and second.dtype.kind in "fc"
    return rounds and np.allclose(first, second, rtol=1e-5, atol=1e-7, equal_nan=True)


def digest(*values: Any) -> int:
    """A number that is the same for equal values, in any process."""
    total = hashlib.sha1(usedforsecurity=False)
    for value in values:
        is_plain = isinstance(value, np.ndarray) and value.itemsize and not value.dtype.hasobject
        total.update(_bytes_of(value) if is_plain else repr(value).encode())
    return int.from_bytes(total.digest()[:8])


def _bytes_of(array: np.ndarray) -> memoryview:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def spelled(path: str) -> str:
    return f"sample{path}"


def described(value: Any) -> str:
    if not isinstance(value, np.ndarray):
        return redact(repr(value))[:40]
    if value.size == 1:
        return f"{value.item():.6g}" if value.dtype.kind == "f" else str(value.item())
    form = f"{value.dtype} {list(value.shape)}"
    if value.size and value.dtype.kind in "fiu":
        return f"{form} with mean {value.mean(dtype=float):.4g}"
    return form
