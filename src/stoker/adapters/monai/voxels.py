"""Large arrays as the cache holds them: with no gaps, in the narrowest dtype that loses nothing."""

from collections.abc import Sequence

import numpy as np

#: A mask that was loaded as float32 fits the first, and a CT scan the second.
_NARROW = tuple(map(np.dtype, (np.uint8, np.int16, np.uint16, np.float32, np.int32)))
#: For a smaller array, the attempt would add much to the first epoch and save little.
LEAST_BYTES = 2**16
#: About this many values are tried first, which rules most dtypes out at no cost.
_PROBES = 1024
#: Values are compared in pieces that stay in the CPU's cache.
_PIECE = 2**16


def in_memory_order(array: np.ndarray) -> np.ndarray:
    """A view whose last axis has the shortest step."""
    return array.transpose(sorted(range(array.ndim), key=lambda axis: -array.strides[axis]))


def narrowed(array: np.ndarray) -> np.ndarray:
    """Its values in one row, in the order that they have in memory."""
    row = in_memory_order(array).ravel()
    if row.nbytes >= LEAST_BYTES and row.dtype.kind in "iuf" and row.dtype.isnative:
        probes = row[:: len(row) // _PROBES | 1]
        for dtype in (each for each in _NARROW if each.itemsize < row.itemsize):
            if _cast(probes, dtype) is not None and (narrow := _cast(row, dtype)) is not None:
                return narrow
    return row


def widened(
    row: np.ndarray, dtype: str, shape: Sequence[int], strides: Sequence[int]
) -> np.ndarray:
    """The array that `row` was made from. It may take `row`'s memory over."""
    if not shape or not len(row):
        return row.reshape(shape)
    itemsize = np.dtype(dtype).itemsize
    count = 1 + sum((n - 1) * step for n, step in zip(shape, strides, strict=True)) // itemsize
    if count == len(row) and row.dtype == dtype:
        return np.ndarray(shape, dtype, row, strides=strides)
    memory = np.empty(count, dtype) if count == len(row) else np.zeros(count, dtype)
    fill(array := np.ndarray(shape, dtype, memory, strides=strides), row)
    return array


def fill(array: np.ndarray, row: np.ndarray) -> None:
    target = in_memory_order(array)
    target[...] = row.reshape(target.shape)


def _cast(row: np.ndarray, dtype: np.dtype) -> np.ndarray | None:
    """None unless each value comes back bit for bit, which -0.0 as an integer doesn't."""
    narrow, bits = np.empty(len(row), dtype), f"u{row.itemsize}"
    with np.errstate(all="ignore"):
        for start in range(0, len(row), _PIECE):
            piece, target = row[start : start + _PIECE], narrow[start : start + _PIECE]
            target[:] = piece
            if not np.array_equal(target.astype(row.dtype).view(bits), piece.view(bits)):
                return None
    return narrow
