"""Takes any sample apart into arrays and plain values, to copy, compare and recognise it."""

import dataclasses
import hashlib
import os
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from PIL import Image

from stoker.inspection.datasets import attributes
from stoker.redaction import redact

#: A sample's arrays and plain values, by their spelling in it: `[0]`, `['label']`.
Fields = dict[str, Any]
MAX_DEPTH = 6
MAX_MEMBERS = 256
_NUMBERS = (bool, int, float, np.number, np.bool_)


def fields_of(sample: Any) -> Fields:
    """Arrays are views where they can be, so later edits to the sample show."""
    return dict(_fields(sample, "", 0))


def frozen(sample: Any) -> Fields:
    """Fields that no later edit can change."""
    return {k: v.copy() if isinstance(v, np.ndarray) else v for k, v in fields_of(sample).items()}


def _fields(value: Any, path: str, depth: int) -> Iterator[tuple[str, Any]]:
    if isinstance(value, torch.Tensor):
        yield path, _as_array(value)
    elif isinstance(value, (*_NUMBERS, Image.Image)):
        yield path, np.asarray(value)
    elif isinstance(value, np.ndarray):
        yield path, np.asarray(value) if value.dtype != object else repr(value.tolist())
    elif value is None or isinstance(value, str | bytes):
        yield path, value
    elif isinstance(value, os.PathLike):
        yield path, os.fspath(value)
    elif isinstance(value, list) and value and _are_numbers(value):
        yield path, np.asarray(value)
    elif depth < MAX_DEPTH:
        for spelling, member in _members(value)[:MAX_MEMBERS]:
            yield from _fields(member, path + spelling, depth + 1)


def _are_numbers(values: list[Any]) -> bool:
    return all(issubclass(kind, _NUMBERS) for kind in set(map(type, values)))


def _members(value: Any) -> list[tuple[str, Any]]:
    if isinstance(value, Mapping):
        return [(f"[{key!r}]", item) for key, item in value.items()]
    if isinstance(value, list | tuple):
        return [(f"[{n}]", item) for n, item in enumerate(value[:MAX_MEMBERS])]
    if dataclasses.is_dataclass(value):
        return [(f".{f.name}", getattr(value, f.name)) for f in dataclasses.fields(value)]
    if hasattr(type(value), "to_numpy"):
        return [("", value.to_numpy())]
    return [(f".{name}", item) for name, item in attributes(value).items()]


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
