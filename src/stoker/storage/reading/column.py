"""One column over all parts.

Blocks are verified once, and decoded once while the cache has room.
"""

import ctypes
import os
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from types import SimpleNamespace
from typing import Any

import numpy as np

from stoker.cache.client import Cache
from stoker.errors import StokerError
from stoker.processes.threads import parallel_for
from stoker.reading import Rows
from stoker.storage.blocks import Block, ColumnSpec, RaggedRows, Segment, checksum, raw, row_of
from stoker.storage.formats.base import ColumnPiece, unreadable

#: Decoding is shared among threads from this many blocks each.
BLOCKS_A_THREAD = 2
#: A batch holds on to no larger block that the cache has no room for, but only to its own rows.
LARGE_BLOCK_BYTES = 2**19
#: An array's size must fit in 63 bits, and an address takes up to 48 of them.
ADDRESS_BITS = 48
LARGE_ROW_BYTES = 2 ** (63 - ADDRESS_BITS)


@dataclass
class _BlockAddresses:
    """The blocks that stay where they are, in a mapping or in the cache.

    When the cache gives memory back this is replaced, never emptied, so that each reader can ask
    afterwards whether the one that it used was good.
    """

    #: For each block of fixed-size rows, the address that the column's row 0 would have. Or 0.
    origins: np.ndarray
    ragged: dict[int, Block] = field(default_factory=dict)
    #: The cache's count of releases, from before the first block was found there.
    releases: int | None = None


class ColumnReader:
    def __init__(
        self, spec: ColumnSpec, pieces: Sequence[tuple[int, ColumnPiece]], cache: Cache | None
    ) -> None:
        """Each piece comes with the number of its first row."""
        self.spec, self._cache, self._row_bytes = spec, cache, spec.row_bytes
        self._pieces = [piece for _, piece in pieces]
        self._starts = np.concatenate([start + piece.bounds[:-1] for start, piece in pieces])
        self._firsts = np.cumsum([0, *(len(piece.bounds) - 1 for piece in self._pieces)])
        self._segments: dict[int, Segment] = {}
        self._verified = np.zeros(len(self._starts), bool)
        self._places = _BlockAddresses(np.zeros(len(self._starts), np.int64))
        self._latest: tuple[int, Block] | None = None
        #: By process and block, as a fork copies a lock but not the thread that holds it.
        self._decoding: dict[tuple[int, int], threading.Lock] = {}
        self._name = repr((spec, pieces[0][0])).encode()
        self.is_mapped = all(piece.access == "mapped" for piece in self._pieces)

    def rows(self, rows: Rows) -> list[bytearray]:
        """A copy of each one's bytes."""
        numbers = self._starts.searchsorted(rows, "right") - 1
        within = (rows - self._starts[numbers]).tolist()
        by_block = sorted(zip(numbers.tolist(), within, range(len(rows)), strict=True))
        copies: list[Any] = [None] * len(rows)
        while True:
            places, current = self._places, None
            for number, row, at in by_block:
                if number != current:
                    current, block = number, self._block(number, places)
                copies[at] = bytearray(row_of(block, row))
            if self._held(places):
                return copies

    def gather(self, rows: Rows, threads: int = 1) -> np.ndarray:
        """For rows of a fixed size."""
        size, shape = self._row_bytes, (len(rows), *(self.spec.shape or ()))
        if not size or not len(rows):
            return np.empty(shape, self.spec.dtype)
        numbers = self._starts[1:].searchsorted(rows, "right")
        while True:
            places, kept = self._places, None
            addresses = places.origins[numbers]
            if np.count_nonzero(addresses) < len(rows):
                kept = self._fill(rows, numbers, addresses, places, threads)
            addresses += rows * size
            data = _read_at(addresses, size)
            del kept
            if self._held(places):
                return np.ndarray(shape, self.spec.dtype, data)

    def _fill(
        self, rows: Rows, numbers: Rows, origins: Rows, places: _BlockAddresses, threads: int
    ) -> Any:
        """Complete `origins`. They are good for as long as the result is kept."""
        missing = np.flatnonzero(origins == 0)
        wanted, inverse = np.unique(numbers[missing], return_inverse=True)
        found, kept = np.zeros(len(wanted), np.int64), []
        pending = iter(enumerate(wanted.tolist()))

        def take(at: int, number: int) -> None:
            block = np.ascontiguousarray(self._block(number, places))
            is_small = len(block) == 1 or block.nbytes <= LARGE_BLOCK_BYTES
            if is_small or places.origins[number]:
                found[at] = self._origin(number, block)
            else:
                own = missing[inverse == at]
                block = block[rows[own] - self._starts[number]]
                moves = np.arange(len(own)) - rows[own]
                origins[own] = block.ctypes.data + moves * self._row_bytes
            kept.append(block)

        def work() -> None:
            # Batches that are read at once want the same blocks, so they share them out.
            process, later = os.getpid(), []
            for at, number in pending:
                if (process, number) in self._decoding:
                    later.append((at, number))
                else:
                    take(at, number)
            for at, number in later:
                take(at, number)

        parallel_for(work, 1 if self.is_mapped else min(threads, len(wanted) // BLOCKS_A_THREAD))
        origins[missing] += found[inverse]
        return kept

    def _origin(self, number: int, block: np.ndarray) -> int:
        return block.ctypes.data - self._starts.item(number) * self._row_bytes

    def _held(self, places: _BlockAddresses) -> bool:
        if self._cache is None or places.releases in (None, self._cache.releases):
            return True
        self._places = _BlockAddresses(np.zeros_like(places.origins))
        return False

    def _block(self, number: int, places: _BlockAddresses) -> Block:
        if (block := places.ragged.get(number)) is not None:
            return block
        which = int(self._firsts.searchsorted(number, "right")) - 1
        access = self._pieces[which].access
        if access == "mapped":
            return self._placed(number, self._read(which, number), places)
        if access == "direct" or self._cache is None:
            return self._read(which, number)
        key = os.getpid(), number
        with self._decoding.setdefault(key, threading.Lock()):
            try:
                return self._through(self._cache, which, number, places)
            finally:
                self._decoding.pop(key, None)

    def _through(self, cache: Cache, which: int, number: int, places: _BlockAddresses) -> Block:
        key = cache.private(b"%d " % number + self._name)
        places.releases = cache.releases if places.releases is None else places.releases
        if (entry := cache.find(key)) is None:
            block = self._read(which, number)
            is_stored = cache.wants(key, block.nbytes) and cache.put_bytes(key, _flat(block))
            if not is_stored or (entry := cache.find(key)) is None:
                return block
            self._latest = None
        data, (start, stop) = np.frombuffer(cache.view(entry), np.uint8), self._rows(which, number)
        if self.spec.shape is not None:
            block = data.view(self.spec.dtype).reshape(stop - start, *self.spec.shape)
        else:
            offsets, values = np.split(data, [8 * (stop - start + 1)])
            block = RaggedRows(offsets.view(np.int64), values)
        return self._placed(number, block, places)

    def _placed(self, number: int, block: Block, places: _BlockAddresses) -> Block:
        if isinstance(block, RaggedRows):
            places.ragged[number] = block
        elif block.flags.c_contiguous:
            places.origins[number] = self._origin(number, block)
        return block

    def _rows(self, which: int, number: int) -> list[int]:
        """A block's start and stop in its piece."""
        own = number - self._firsts.item(which)
        return self._pieces[which].bounds[own : own + 2].tolist()

    def _read(self, which: int, number: int) -> Block:
        if (latest := self._latest) and latest[0] == number:
            return latest[1]
        piece, (start, stop) = self._pieces[which], self._rows(which, number)
        latest = self._latest = None  # So that two large blocks are not held at once.
        try:
            if which not in self._segments:
                self._segments.setdefault(which, piece.open())
            block = self._segments[which](start, stop)
            if len(block) != stop - start:
                raise ValueError("some rows are missing")
            if piece.checksums and not self._verified[number]:
                if checksum(block) != piece.checksums()[number - self._firsts[which]]:
                    raise ValueError("a checksum does not match")
                self._verified[number] = True
        except (StokerError, MemoryError):
            raise
        except Exception as error:  # Each library has its own.
            raise unreadable(piece.where, error, f"in rows {start} to {stop - 1}") from error
        self._latest = number, block
        return block


def _flat(block: Block) -> np.ndarray:
    if isinstance(block, RaggedRows):
        return np.concatenate([raw(block.offsets - block.offsets[0]), block.used])
    return raw(block)


def _read_at(addresses: Rows, size: int) -> np.ndarray:
    """`size` bytes from each address."""
    if size < LARGE_ROW_BYTES:
        return _all_memory(size)[addresses - 1]
    data = np.empty((len(addresses), size), np.uint8)
    for place, address in enumerate(addresses.tolist()):
        ctypes.memmove(data.ctypes.data + place * size, address, size)
    return data


@cache
def _all_memory(size: int) -> np.ndarray:
    """Item `n` is the bytes from address `n + 1`, so one NumPy call reads from many blocks."""
    layout = {"data": (1, True), "shape": (2**ADDRESS_BITS,), "strides": (1,)}
    return np.asarray(
        SimpleNamespace(__array_interface__=layout | {"version": 3, "typestr": f"|V{size}"})
    )
