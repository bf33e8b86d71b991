"""Python values in the cache. An array is copied once on its way in, and once on its way out."""

import io
import pickle
from struct import Struct
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from stoker.cache.client import Cache

MISSING: Any = object()
#: Of the header, with which an entry starts.
_LENGTH = Struct("q")


def serialized(value: Any) -> list[Any]:
    """A header that describes the value, and then the bytes of each of its arrays."""
    pickler = _Pickler(file := io.BytesIO())
    pickler.dump(value)
    header = pickle.dumps((list(map(layout_of, pickler.arrays)), file.getvalue()))
    return [header, *map(bytes_of, pickler.arrays)]


def deserialized(parts: list[Any]) -> Any:
    arrays, structure = _blank(parts[0])
    for array, part in zip(arrays, parts[1:], strict=True):
        bytes_of(array)[:] = part
    return _around(arrays, structure)


def put(cache: Cache, key: bytes, parts: list[Any]) -> None:
    cache.put_parts(key, [_LENGTH.pack(len(parts[0])), *parts])


def get(cache: Cache, key: bytes) -> Any:
    """A fresh copy, whose arrays own their memory; or MISSING."""
    if (entry := cache.find(key)) is None:
        return MISSING
    stored = cache.view(entry)
    header = bytearray(stored[: _LENGTH.size + _LENGTH.unpack_from(stored)[0]])
    if not cache.holds(entry.offset):
        return MISSING
    arrays, structure = _blank(header[_LENGTH.size :])
    whole = cache.copy(entry, [header, *map(bytes_of, arrays)])
    return _around(arrays, structure) if whole else MISSING


class _Pickler(pickle.Pickler):
    """Leaves arrays out. torch's own way is slow, and saves all that a view looks into."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self.arrays: list[Any] = []
        #: By id, with the array itself, so that its id is not used again.
        self._numbers: dict[int, tuple[int, Any]] = {}

    def persistent_id(self, value: Any) -> int | None:
        if id(value) not in self._numbers:
            if (array := dense(value)) is None:
                return None
            self._numbers[id(value)] = len(self.arrays), value
            self.arrays.append(array)
        return self._numbers[id(value)][0]


def dense(value: Any) -> Any:
    """A plain array or tensor, with no gaps. None for anything else."""
    if type(value) is np.ndarray and value.dtype.kind in "biufc" and value.size:
        return value if value.flags.forc else value.copy()
    if type(value) is not torch.Tensor or not value.is_cpu or value.layout != torch.strided:
        return None
    if value.requires_grad or value.is_nested or value.is_quantized or not value.numel():
        return None
    return value.resolve_conj().resolve_neg().clone()


def layout_of(array: Any) -> tuple[Any, ...]:
    if type(array) is np.ndarray:
        return array.shape, array.dtype.str, "C" if array.flags.c_contiguous else "F"
    return tuple(array.shape), array.dtype, array.stride()


def bytes_of(array: Any) -> memoryview:
    if type(array) is np.ndarray:
        return array.ravel("K").view(np.uint8).data
    # Not by `.numpy()`, after which a tensor can't be resized.
    memory = {"shape": (array.nbytes,), "typestr": "|u1", "data": (array.data_ptr(), False)}
    return np.asarray(SimpleNamespace(__array_interface__=memory, owner=array)).data


def blank(shape: Any, dtype: Any, order: Any) -> Any:
    """An array or a tensor with this layout."""
    if type(dtype) is str:
        return np.empty(shape, dtype, order)
    return torch.empty_strided(shape, order, dtype=dtype, device="cpu")


def _blank(header: Any) -> tuple[list[Any], bytes]:
    layouts, structure = pickle.loads(header)
    return [blank(*layout) for layout in layouts], structure


def _around(arrays: list[Any], structure: bytes) -> Any:
    unpickler = _Unpickler(io.BytesIO(structure))
    unpickler.arrays = arrays
    return unpickler.load()


class _Unpickler(pickle.Unpickler):
    arrays: list[Any]

    def persistent_load(self, number: int) -> Any:
        return self.arrays[number]
