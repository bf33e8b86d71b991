"""Arrays of one value that share memory, as `ids[:-1]` and `ids[1:]` do. So do their copies."""

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import torch

byte_bounds = getattr(np.lib, "array_utils", np).byte_bounds


class View(NamedTuple):
    #: The bytes that it shares with others. They are stored once.
    block: np.ndarray
    offset: int
    shape: tuple[int, ...]
    dtype: Any
    strides: tuple[int, ...]
    is_writeable: bool

    def array(self) -> Any:
        if isinstance(self.dtype, torch.dtype):
            memory = torch.from_numpy(self.block[self.offset :]).untyped_storage()
            tensor = torch.empty(0, dtype=self.dtype, device="cpu")
            return tensor.set_(memory, 0, self.shape, self.strides)
        array = np.ndarray(self.shape, self.dtype, self.block, self.offset, self.strides)
        array.flags.writeable = self.is_writeable
        return array


def memory_at(address: int, size: int, owner: Any) -> np.ndarray:
    memory = {"shape": (size,), "typestr": "|u1", "data": (address, False)}
    return np.asarray(SimpleNamespace(__array_interface__=memory, owner=owner))


def among(arrays: Sequence[Any]) -> dict[int, View]:
    """By their ids, those whose memory overlaps another's. None of them is empty."""
    groups: list[tuple[list[int], list[Any]]] = []
    for (start, end), array in sorted(((_bounds(it), it) for it in arrays), key=lambda it: it[0]):
        if not groups or start >= groups[-1][0][1]:
            groups.append(([start, end], []))
        span, members = groups[-1]
        span[1] = max(span[1], end)
        members.append(array)
    found: dict[int, View] = {}
    for (start, end), members in (group for group in groups if len(group[1]) > 1):
        block = memory_at(start, end - start, members)
        found |= {id(each): _view(each, block, start) for each in members}
    return found


def _bounds(array: Any) -> tuple[int, int]:
    if type(array) is np.ndarray:
        return byte_bounds(array)
    last = sum((size - 1) * step for size, step in zip(array.shape, array.stride(), strict=True))
    return array.data_ptr(), array.data_ptr() + (last + 1) * array.itemsize


def _view(array: Any, block: np.ndarray, start: int) -> View:
    if type(array) is np.ndarray:
        layout = array.shape, array.dtype, array.strides
        return View(block, array.ctypes.data - start, *layout, array.flags.writeable)
    if array.is_conj() or array.is_neg():
        raise TypeError("its values are not those in its memory")
    return View(block, array.data_ptr() - start, (*array.shape,), array.dtype, array.stride(), True)
