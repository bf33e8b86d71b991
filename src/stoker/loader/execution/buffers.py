"""Private memory for batches, used again once nothing refers to it.

The lease rule, here and in arena.py: each tensor is built on a NumPy view of its own, the lease.
The tensor's storage keeps that view alive for as long as any tensor, view or array needs it, so
memory is free exactly when a weak reference to its lease is dead.
"""

import math
import weakref
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from stoker.loader import limits
from stoker.loader.execution.idle import IdleTimer
from stoker.reading import fresh

Bytes = NDArray[np.uint8]
ALIGNMENT = 64


def tensor_on(
    lease: Bytes, shape: Sequence[int], dtype: torch.dtype, strides: Sequence[int] = ()
) -> torch.Tensor:
    """A tensor that is no view, and whose storage is just these bytes."""
    storage = torch.frombuffer(lease, dtype=torch.uint8).untyped_storage()
    return torch.empty(0, dtype=dtype, device="cpu").set_(storage, 0, tuple(shape), tuple(strides))


def pinned(shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
    """From torch's own pool, which knows when a copy to the device is still pending."""
    return torch.empty(tuple(shape), dtype=dtype, device="cpu", pin_memory=True)


@dataclass(eq=False)
class _Buffer:
    memory: Bytes
    lease: "weakref.ref[Bytes]"


class Buffers:
    def __init__(self) -> None:
        self._buffers: list[_Buffer] = []  # Least recently lent first.
        self.idle = IdleTimer(self._release)

    @property
    def count(self) -> int:
        return len(self._buffers)

    def allocate(self, shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
        size = math.prod(shape) * dtype.itemsize
        if size < limits.RECYCLED_BYTES:
            return fresh(shape, dtype)
        return tensor_on(self.lease(size), shape, dtype)

    def lease(self, size: int) -> Bytes:
        with self.idle.lock:
            memory = self._reuse(size)
            if memory is None:
                memory = np.empty(size + ALIGNMENT, np.uint8)
                memory = memory[-memory.ctypes.data % ALIGNMENT :][:size]
            # Through a memoryview, so that NumPy makes the lease the base of all its views.
            lease = np.frombuffer(memory.data, np.uint8, size)
            self._buffers.append(_Buffer(memory, weakref.ref(lease)))
            del self._buffers[: -limits.PRIVATE_BUFFERS]
            return lease

    def _release(self) -> None:
        """Those in use are freed with their tensors."""
        self._buffers.clear()

    def _reuse(self, size: int) -> Bytes | None:
        free = [buffer for buffer in self._buffers if buffer.lease() is None]
        for buffer in reversed(free):
            if size <= len(buffer.memory) <= 2 * size:
                self._buffers.remove(buffer)
                return buffer.memory
        # Where sizes vary, a new buffer takes the place of one that was nearly large enough.
        for buffer in free:
            if size // 2 <= len(buffer.memory) < size:
                self._buffers.remove(buffer)
                break
        return None


#: All loaders in this process share them.
_buffers = Buffers()
allocate = _buffers.allocate


def epoch_ended() -> None:
    if _buffers.count:
        _buffers.idle.restart()
