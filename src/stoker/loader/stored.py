"""Python values in the cache. A large array is copied once on its way in, and once out."""

import io
import pickle
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from stoker.loader.cache import Cache

#: An array this large is stored beside the pickle, not in it. So are no more than this many.
APART_BYTES, MAX_APART = 4096, 256
MISSING: Any = object()


def taken_apart(value: Any) -> list[Any]:
    """The value's pickle, and its large arrays, not yet copied."""
    apart: list[memoryview] = []

    def keep_inside(buffer: pickle.PickleBuffer) -> bool:
        if buffer.raw().nbytes < APART_BYTES or len(apart) == MAX_APART:
            return True
        apart.append(buffer.raw())
        return False

    return [pickled(value, keep_inside), *apart]


def put_together(parts: list[Any]) -> Any:
    return pickle.loads(parts[0], buffers=parts[1:])


def put(cache: Cache, key: bytes, parts: list[Any]) -> None:
    sizes = np.array([len(part) for part in parts], np.int64)
    cache.put_parts(key, [sizes, *parts], len(parts))


def get(cache: Cache, key: bytes) -> Any:
    """A fresh copy, or MISSING."""
    if (entry := cache.find(key)) is None:
        return MISSING
    sizes = np.frombuffer(cache.view(entry), np.int64, entry.height).copy()
    parts = [np.empty(size, np.uint8) for size in sizes.tolist()]
    return put_together(parts) if cache.copy(entry, [sizes, *parts]) else MISSING


def pickled(value: Any, keep_inside: Callable[[pickle.PickleBuffer], bool] | None = None) -> bytes:
    file = io.BytesIO()
    _Pickler(file, pickle.HIGHEST_PROTOCOL, buffer_callback=keep_inside).dump(value)
    return file.getvalue()


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """torch's own way is slow, and saves all of the storage that a view looks into."""
        if type(value) is not torch.Tensor or not value.is_cpu or value.layout != torch.strided:
            return NotImplemented
        if value.requires_grad or value.is_nested or value.is_quantized or not value.numel():
            return NotImplemented
        dense = value.resolve_conj().resolve_neg().clone()
        raw = dense.as_strided((dense.numel(),), (1,)).view(torch.uint8).numpy()
        return _tensor, (
            pickle.PickleBuffer(raw.data),
            dense.dtype,
            tuple(dense.shape),
            dense.stride(),
        )


def _tensor(raw: bytearray, dtype: torch.dtype, shape: Any, strides: Any) -> torch.Tensor:
    return torch.frombuffer(raw, dtype=dtype).as_strided(shape, strides)
