"""Anonymous shared memory in which one worker builds its batches. It outlives the worker.

Each block starts with a flag. The worker raises it when it sends the block, and the main process
lowers it when the block's lease dies (see buffers.py for the lease rule).
"""

import math
import mmap
import os
import threading
import weakref
from bisect import insort
from collections.abc import Sequence
from functools import partial
from typing import Any, ClassVar

import numpy as np
import torch

from stoker.loader import limits
from stoker.loader.execution.buffers import ALIGNMENT, Bytes, tensor_on
from stoker.loader.execution.idle import IdleTimer
from stoker.loader.workers.forks import HeldForChildren
from stoker.processes.shared_memory import SharedMemory
from stoker.reading import fresh

#: A block's offset and size, without its flag.
Block = tuple[int, int]


class Arena:
    """The main process's side."""

    _all: ClassVar["weakref.WeakSet[Arena]"] = weakref.WeakSet()

    def __init__(self, shared: SharedMemory) -> None:
        self._shared, self.memory = shared, shared.bytes
        self._lent: dict[int, tuple[int, weakref.ref[Bytes]]] = {}
        self._mapped_to = 0
        self._all.add(self)

    @classmethod
    def take(cls) -> "Arena | None":
        """A spare one, whose pages are ready, or a new one.

        None where the system has no such memory. Batches then go through the pipe.
        """
        with _idle.lock:
            if _spare:
                return _spare.pop(0)
        size, least = limits.ARENA_BYTES, limits.LEAST_ARENA_BYTES
        shared = SharedMemory.create("stoker-batches", size, least, limits.ARENA_ADDRESS_SHARE)
        return cls(shared) if shared else None

    def give_back(self) -> None:
        """Its worker has ended."""
        with _idle.lock:
            _spare.append(self)
            _idle.restart()

    @classmethod
    def all_leases(cls) -> list[Bytes]:
        leases = [lease() for arena in list(cls._all) for _, lease in list(arena._lent.values())]
        return [lease for lease in leases if lease is not None]

    @classmethod
    def forget_all(cls) -> None:
        """In a forked child, whose batches and arenas are not its own to give back."""
        for arena in cls._all:
            arena._lent.clear()
        _spare.clear()

    def __reduce__(self) -> tuple[Any, ...]:
        return Arena, (self._shared,)

    def lent(self) -> list[Block]:
        _held_for_children.release_ended()
        self._lent = {at: loan for at, loan in self._lent.items() if loan[1]() is not None}
        return sorted((offset, size) for offset, (size, _) in self._lent.items())

    def borrow(self, blocks: Sequence[Block]) -> list[Bytes]:
        held = sum(size for _, size in self.lent())
        crowded = held > limits.LENT_BYTES or len(self._lent) > limits.LENT_BLOCKS
        return [self._lease(*block).copy() if crowded else self._lease(*block) for block in blocks]

    def trim(self) -> None:
        """Give back all pages but those of batches that are in use. No worker may be running."""
        start, page = 0, mmap.PAGESIZE
        for offset, size in [*self.lent(), (len(self.memory), 0)]:
            end = (offset - ALIGNMENT) // page * page
            if end > start:
                self._shared.free(start, end - start)
            start = -(-(offset + size) // page) * page
        self._mapped_to = 0

    def _lease(self, offset: int, size: int) -> Bytes:
        if offset + size > self._mapped_to:
            self._mapped_to, start = offset + size, offset - offset % mmap.PAGESIZE
            self._shared.populate(start, self._mapped_to - start)
        lease = np.frombuffer(self.memory, np.uint8, size, offset)
        lower_flag = partial(self.memory.__setitem__, offset - 1)
        self._lent[offset] = size, _Zero(lease, lower_flag)
        return lease


class _Zero(weakref.ref[Bytes]):
    """Reads as 0, so its callback needs no Python code, in which a Ctrl-C would be swallowed."""

    __index__ = int


def _release_spare() -> None:
    """An arena whose batches are still in use stays, so that a fork finds them."""
    for arena in _spare:
        arena.trim()
    _spare[:] = [arena for arena in _spare if arena.lent()]


#: Arenas with no worker, which all loaders in this process share.
_spare: list[Arena] = []
_idle = IdleTimer(_release_spare)
_held_for_children = HeldForChildren(Arena.all_leases)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=Arena.forget_all)


class ArenaAllocator:
    """The worker's side. It takes the lowest gap that fits, so the same pages are used again."""

    def __init__(self, arena: Arena | None, lent: list[Block]) -> None:
        self._arena = arena
        self._memory = arena.memory if arena else memoryview(bytearray(1))
        self._address = np.frombuffer(self._memory, np.uint8, 1).ctypes.data
        self._blocks = lent
        self._leases: weakref.WeakValueDictionary[int, Bytes] = weakref.WeakValueDictionary()
        self._lock = threading.Lock()

    def allocate(self, shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
        size = math.prod(shape) * dtype.itemsize
        lease = self._lease(size) if size >= limits.SHARED_BYTES else None
        return fresh(shape, dtype) if lease is None else tensor_on(lease, shape, dtype)

    def send(self, data: memoryview) -> Block | None:
        """Hand these bytes to the main process, with no copy if they were built here."""
        source = np.frombuffer(data, np.uint8)
        offset = source.ctypes.data - self._address
        lease = self._leases.get(offset)
        if lease is None or len(lease) != len(source) or self._memory[offset - 1]:
            if (lease := self._lease(len(source))) is None:
                return None
            lease[:] = source
            offset = lease.ctypes.data - self._address
        self._memory[offset - 1] = 1
        return offset, len(lease)

    def take_back(self, blocks: Sequence[Block]) -> None:
        """For blocks whose message was never sent."""
        for offset, _ in blocks:
            self._memory[offset - 1] = 0

    def _lease(self, size: int) -> Bytes | None:
        with self._lock:
            memory, leases = self._memory, self._leases
            self._blocks = [b for b in self._blocks if memory[b[0] - 1] or b[0] in leases]
            offset = ALIGNMENT
            for start, length in self._blocks:
                if offset + size <= start - ALIGNMENT:
                    break
                offset = start + length + -length % ALIGNMENT + ALIGNMENT
            if offset + size > len(memory):
                return None
            memory[offset - 1] = 0
            insort(self._blocks, (offset, size))
            lease = leases[offset] = np.frombuffer(memory, np.uint8, size, offset)
            return lease
