"""A batch as one message.

Large tensors and arrays stay in the arena, and the message names them.
"""

import ctypes
import io
import pickle
from multiprocessing.reduction import ForkingPickler
from typing import Any

import numpy as np
import torch

from stoker.compat import loading
from stoker.loader import limits
from stoker.loader.execution.buffers import tensor_on
from stoker.loader.execution.jobs import BatchInfo
from stoker.loader.workers.arena import Arena, ArenaAllocator, Block
from stoker.reading import is_dense


def pack(serial: int, batch: Any, info: BatchInfo, allocator: ArenaAllocator) -> bytes:
    """The batch and its error are pickled apart from the rest, which is needed on arrival."""
    content, envelope = (batch, info.error), [None, *info.fields()[1:]]
    blocks: list[Block] = []

    def keep_inline(buffer: pickle.PickleBuffer) -> bool:
        data = buffer.raw()
        block = allocator.send(data) if len(data) >= limits.SHARED_BYTES else None
        if block:
            blocks.append(block)
        return block is None

    file = io.BytesIO()
    try:
        _Pickler(file, 5, buffer_callback=keep_inline).dump(content)
    except BaseException:
        allocator.take_back(blocks)
        raise
    if file.tell() > limits.MESSAGE_BYTES and (block := allocator.send(file.getbuffer())):
        return pickle.dumps((serial, envelope, None, [*blocks, block]))
    return pickle.dumps((serial, envelope, file.getvalue(), blocks))


class Message:
    """A received message. Its blocks go back to the worker even if it is never opened."""

    def __init__(self, message: bytes, arena: Arena | None) -> None:
        self.serial, envelope, self._pickled, blocks = pickle.loads(message)
        self.info = BatchInfo(*envelope)
        self._leases = arena.borrow(blocks) if arena and blocks else []
        self.size = len(message) + sum(size for _, size in blocks)

    def open(self) -> tuple[Any, BaseException | None]:
        pickled: Any = self._leases.pop() if self._pickled is None else self._pickled
        return pickle.loads(pickled, buffers=self._leases)


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if kind is torch.Tensor and is_dense(value) and not value.__dict__:
            return _reduce_tensor(value)
        if kind is np.ndarray and not value.dtype.hasobject:
            if pickle.DEFAULT_PROTOCOL >= 5 and _has_no_gaps(value):
                return NotImplemented  # As torch sends it from Python 3.14 on: just as it is.
            if not value.dtype.isnative:  # torch's older protocol gives the native byte order.
                return value.__reduce__()
            # Pickle would keep it read-only, or fall back on a slow copy; torch's batches aren't.
            if not (value.flags.writeable and value.flags.forc):
                return value.copy("A").__reduce_ex__(5)
        elif kind is torch.storage.TypedStorage:  # Of a subclass, or of a tensor with a gradient.
            return _reduce_storage(value)
        elif kind is torch.Tensor and not value.is_cpu:
            return pickle.loads, (bytes(ForkingPickler.dumps(value)),)
        return NotImplemented


def _has_no_gaps(array: Any) -> bool:
    return bool(array.flags.forc or array.transpose(np.argsort(array.strides)).flags.f_contiguous)


def _reduce_tensor(tensor: torch.Tensor) -> tuple[Any, ...]:
    tensor = tensor.resolve_conj().resolve_neg()
    count = tensor.numel()
    if count and not tensor.is_contiguous():
        count = 1 + sum(
            (n - 1) * step for n, step in zip(tensor.shape, tensor.stride(), strict=True)
        )
        if count > 2 * tensor.numel():
            return _reduce_tensor(tensor.clone())
    size = count * tensor.itemsize
    data: Any = ctypes.string_at(tensor.data_ptr(), size) if size < limits.SHARED_BYTES else None
    if data is None:
        data = pickle.PickleBuffer(tensor.as_strided((count,), (1,)).view(torch.uint8).numpy().data)
    return _tensor, (data, str(tensor.dtype)[6:], tuple(tensor.shape), tensor.stride())


def _tensor(
    data: Any, dtype: str, shape: tuple[int, ...], strides: tuple[int, ...]
) -> torch.Tensor:
    if type(data) is not bytes:
        return tensor_on(data, shape, getattr(torch, dtype), strides)
    tensor = torch.empty_strided(shape, strides, dtype=getattr(torch, dtype), device="cpu")
    ctypes.memmove(tensor.data_ptr(), data, len(data))
    return tensor


def _reduce_storage(storage: Any) -> Any:
    untyped = loading.untyped_storage(storage)
    if untyped.device.type != "cpu":
        return NotImplemented
    return _storage, (torch.empty(0, dtype=torch.uint8).set_(untyped), storage.dtype)


def _storage(data: torch.Tensor, dtype: torch.dtype) -> Any:
    return loading.typed_storage(data.untyped_storage(), dtype)
