"""Tensors and arrays of any dtype, as arrays of the plain numbers that every format holds."""

from ast import literal_eval
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import torch
from numpy.lib.format import descr_to_dtype, drop_metadata, dtype_to_descr

from stoker.storage.blocks import raw

_PLAIN = ["bool", "float16", "float32", "float64"]
_PLAIN += [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
TORCH_DTYPES = {np.dtype(name): getattr(torch, name) for name in _PLAIN}
_NAMES = {dtype: dtype.name for dtype in TORCH_DTYPES}
_TORCH_NAMES = {own: dtype.name for dtype, own in TORCH_DTYPES.items()}
_PYTHON_DTYPES = {bool: "bool", int: "int64", float: "float64"}


@dataclass(slots=True)
class FrozenArray:
    """A copy of a tensor, an array or a NumPy scalar."""

    #: "tensor", "array" or "scalar".
    type: str
    #: torch's or NumPy's name for the original dtype.
    dtype: str
    #: A dtype that is not plain is held as bytes, along one more axis.
    stored: np.ndarray


def from_tensor(tensor: torch.Tensor) -> FrozenArray:
    if name := _TORCH_NAMES.get(tensor.dtype):
        return FrozenArray("tensor", name, tensor.numpy(force=True).copy())
    flat = (
        tensor.detach()
        .cpu()
        .resolve_conj()
        .reshape(-1)
        .clone(memory_format=torch.contiguous_format)
    )
    stored = flat.view(torch.uint8).numpy().reshape(*tensor.shape, tensor.itemsize)
    return FrozenArray("tensor", str(tensor.dtype).removeprefix("torch."), stored)


def from_numpy(value: np.ndarray | np.generic) -> FrozenArray:
    kind = "scalar" if isinstance(value, np.generic) else "array"
    array = np.array(value, order="C")
    if name := _NAMES.get(array.dtype):
        return FrozenArray(kind, name, array)
    return FrozenArray(
        kind, dtype_name(array.dtype), raw(array).reshape(*array.shape, array.itemsize)
    )


def from_list(values: Sequence[Any] | np.ndarray) -> np.ndarray | None:
    """None unless they are Python numbers of one type, and fit in 64 bits."""
    if isinstance(values, np.ndarray):
        return values
    kinds = set(map(type, values))
    if len(kinds) != 1 or (dtype := _PYTHON_DTYPES.get(kinds.pop())) is None:
        return None
    try:
        return np.fromiter(values, dtype, len(values))
    except OverflowError:
        return None


def dtype_name(dtype: np.dtype) -> str:
    return _NAMES.get(dtype) or repr(dtype_to_descr(drop_metadata(dtype)))


def is_plain(dtype: str) -> bool:
    return dtype in _PLAIN


def stored_dtype(dtype: str) -> np.dtype:
    return np.dtype(dtype if is_plain(dtype) else np.uint8)


def restored(kind: str, dtype: str, stored: np.ndarray) -> Any:
    """The tensor or array that `stored` stands for, in the same memory. Leading axes stay."""
    if kind == "tensor":
        tensor = torch.from_numpy(stored)
        if is_plain(dtype):
            return tensor
        if not stored.size:
            return torch.empty(stored.shape[:-1], dtype=_torch_dtype(dtype))
        return tensor.view(_torch_dtype(dtype)).squeeze(-1)
    return stored if is_plain(dtype) else stored.view(_numpy_dtype(dtype))[..., 0]


def _torch_dtype(name: str) -> torch.dtype:
    dtype = vars(torch).get(name)
    if not isinstance(dtype, torch.dtype):
        raise ValueError(f"this torch has no dtype {name!r}")
    return dtype


@cache
def _numpy_dtype(name: str) -> np.dtype:
    dtype = descr_to_dtype(literal_eval(name))
    if dtype.hasobject:
        raise ValueError(f"the dtype {name} holds Python objects")
    return dtype
