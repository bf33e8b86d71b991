"""Runs of rows of one column, in memory: what formats write and read."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import deflate
import numpy as np


@dataclass(frozen=True)
class ColumnSpec:
    """A column, as it is stored."""

    name: str
    dtype: np.dtype
    #: Of each row. None if rows differ in size.
    shape: tuple[int, ...] | None
    #: What a row is, as a file suffix: npy, txt, json, bin, jpg...
    content: str = "npy"

    @property
    def row_bytes(self) -> int:
        return self.dtype.itemsize * prod(self.shape or ())


@dataclass(frozen=True)
class RaggedRows:
    """Rows that differ in size. Row `i` is the bytes `data[offsets[i] : offsets[i + 1]]`."""

    offsets: np.ndarray
    data: np.ndarray

    @classmethod
    def of(cls, rows: Sequence[Any]) -> "RaggedRows":
        offsets = np.cumsum([0, *map(len, rows)], dtype=np.int64)
        return cls(offsets, np.frombuffer(b"".join(rows), np.uint8))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, rows: slice) -> "RaggedRows":
        start, stop, _ = rows.indices(len(self))
        return RaggedRows(self.offsets[start : stop + 1], self.data)

    @property
    def nbytes(self) -> int:
        return self.offsets.nbytes + len(self.used)

    @property
    def used(self) -> np.ndarray:
        return self.data[self.offsets[0] : self.offsets[-1]]


Block = np.ndarray | RaggedRows
#: One column of one file: gives the rows from a start to a stop.
Segment = Callable[[int, int], Block]


def raw(array: np.ndarray) -> np.ndarray:
    """An array's bytes, in C order."""
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def row_of(block: Block, row: int) -> np.ndarray:
    """The bytes of one row."""
    if isinstance(block, RaggedRows):
        return block.data[block.offsets.item(row) : block.offsets.item(row + 1)]
    return raw(block[row : row + 1])


def checksum(block: Block) -> int:
    if isinstance(block, RaggedRows):
        return deflate.crc32(block.used, deflate.crc32(block.offsets - block.offsets[0]))
    return deflate.crc32(raw(block))


def rows_within(n_bytes: int, *blocks: Block) -> int:
    """How many rows of these columns take `n_bytes`, on average. At least one."""
    rows = len(blocks[0])
    return min(rows, max(1, n_bytes * rows // max(1, sum(block.nbytes for block in blocks))))
