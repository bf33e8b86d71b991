"""One column over all parts.

Blocks are verified once, and decoded once while the cache has room.
"""

import ctypes
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from stoker.errors import StokerError
from stoker.loader.cache import Cache
from stoker.loader.helpers import together
from stoker.loader.plan import Rows
from stoker.storage.blocks import Blobs, Block, Segment, Spec, checksum, raw, row_of
from stoker.storage.formats.base import Piece

#: Decoding is shared among threads from this many blocks each.
BLOCKS_A_THREAD = 2
#: An array's size must fit in 63 bits, and a span of addresses takes up to 47 of them.
LARGE_ROW_BYTES = 2**15


class Column:
    def __init__(
        self, spec: Spec, pieces: Sequence[tuple[int, Piece]], cache: Cache | None
    ) -> None:
        """Each piece comes with the number of its first row."""
        self.spec, self._cache = spec, cache
        self._pieces = [piece for _, piece in pieces]
        self._starts = np.concatenate([start + piece.bounds[:-1] for start, piece in pieces])
        self._firsts = np.cumsum([0, *(len(piece.bounds) - 1 for piece in self._pieces)])
        self._segments: dict[int, Segment] = {}
        self._verified = np.zeros(len(self._starts), bool)
        #: Where each block of fixed-size rows lies, in a mapping or in the cache. 0 if in neither.
        self._addresses = np.zeros(len(self._starts), np.int64)
        self._oldest: int | None = None
        self._latest: tuple[int, Block] | None = None
        self._name = repr((spec, pieces[0][0])).encode()
        self.is_mapped = all(piece.access == "mapped" for piece in self._pieces)

    def row(self, row: int) -> np.ndarray:
        """A copy of its bytes."""
        number = int(self._starts.searchsorted(row, "right")) - 1
        while True:
            data = row_of(self._block(number)[0], row - int(self._starts[number])).copy()
            if self._cache_held():
                return data

    def gather(self, rows: Rows, threads: int = 1) -> np.ndarray:
        """For rows of a fixed size."""
        size, shape = self.spec.row_bytes, (len(rows), *(self.spec.shape or ()))
        if not size or not len(rows):
            return np.empty(shape, self.spec.dtype)
        numbers = self._starts.searchsorted(rows, "right") - 1
        while True:
            addresses, kept = self._addresses[numbers], None
            if not addresses.all():
                kept = self._fill(numbers, addresses, threads)
            addresses += (rows - self._starts[numbers]) * size
            data = _read_at(addresses, size)
            del kept
            if self._cache_held():
                return data.view(self.spec.dtype).reshape(shape)

    def _fill(self, numbers: Rows, addresses: Rows, threads: int) -> Any:
        """Complete `addresses`. They are good for as long as the result is kept."""
        missing = addresses == 0
        wanted, places = np.unique(numbers[missing], return_inverse=True)
        found, kept, pile = np.empty(len(wanted), np.int64), [], iter(enumerate(wanted.tolist()))

        def work() -> None:
            for place, number in pile:
                block, stays = self._block(number)
                kept.append(array := np.ascontiguousarray(block))
                found[place] = array.ctypes.data
                if stays and array is block:
                    self._addresses[number] = found[place]

        together(work, 1 if self.is_mapped else min(threads, len(wanted) // BLOCKS_A_THREAD))
        addresses[missing] = found[places]
        return kept

    def _cache_held(self) -> bool:
        if self._oldest is None or self._cache is None or self._cache.holds(self._oldest):
            return True
        self._addresses[:], self._oldest = 0, None
        return False

    def _block(self, number: int) -> tuple[Block, bool]:
        """With whether its memory stays where it is."""
        which = int(self._firsts.searchsorted(number, "right")) - 1
        piece, own = self._pieces[which], number - int(self._firsts[which])
        start, stop = piece.bounds[own : own + 2].tolist()
        cache, key = (
            self._cache if piece.access == "decoded" else None,
            b"%d " % number + self._name,
        )
        if cache and (block := self._cached(cache, key, stop - start)) is not None:
            return block, True
        if (latest := self._latest) and latest[0] == number:
            return latest[1], False
        try:
            if which not in self._segments:
                self._segments.setdefault(which, piece.open())
            block = self._segments[which](start, stop)
            if piece.checksums and not self._verified[number]:
                if checksum(block) != piece.checksums()[own]:
                    raise ValueError("a checksum does not match")
                self._verified[number] = True
        except Exception as error:  # Each library has its own.
            raise StokerError(
                f"{piece.where} is damaged, in rows {start} to {stop - 1}: {error}"
            ) from error
        if piece.access == "mapped":
            return block, True
        if cache and cache.has_room(block.nbytes):
            cache.put_bytes(key, _flat(block))
        self._latest = number, block
        return block, False

    def _cached(self, cache: Cache, key: bytes, rows: int) -> Block | None:
        if (entry := cache.find(key)) is None:
            return None
        self._oldest = min(entry.offset, self._oldest or entry.offset)
        data = np.frombuffer(cache.view(entry), np.uint8)
        if self.spec.shape is not None:
            return data.view(self.spec.dtype).reshape(rows, *self.spec.shape)
        return Blobs(data[: 8 * (rows + 1)].view(np.int64), data[8 * (rows + 1) :])


def _flat(block: Block) -> np.ndarray:
    if isinstance(block, Blobs):
        return np.concatenate([raw(block.offsets - block.offsets[0]), block.used])
    return raw(block)


def _read_at(addresses: Rows, size: int) -> np.ndarray:
    """`size` bytes from each address, in one NumPy call, as if all memory were one array."""
    if size >= LARGE_ROW_BYTES:
        data = np.empty((len(addresses), size), np.uint8)
        for place, address in enumerate(addresses.tolist()):
            ctypes.memmove(data.ctypes.data + place * size, address, size)
        return data
    first = int(addresses.min())
    layout = {"data": (first, True), "shape": (int(addresses.max()) - first + 1,), "strides": (1,)}
    span = SimpleNamespace(__array_interface__=layout | {"version": 3, "typestr": f"|V{size}"})
    return np.asarray(span)[addresses - first]
