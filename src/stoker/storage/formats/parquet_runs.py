"""Parquet's hybrid of run-length encoding and bit packing, which holds levels and indices."""

from typing import Any

import numpy as np

from stoker.transforms.kernels.native import (
    bytes_at,
    entry,
    helper,
    int16s_at,
    int32s_at,
    int64s_at,
)

#: The kernel reads whole words, and so a little past the last run.
_PADDING = np.zeros(8, np.uint8)
_MAX_WIDTH = 32


def expand(runs: np.ndarray, width: int, dictionary: np.ndarray, target: np.ndarray) -> None:
    """Fill a contiguous array with the entries that indices of `width` bits name."""
    source, entries = np.concatenate([runs, _PADDING]), dictionary.astype(target.dtype)
    table = entries.ctypes.data, len(entries), entries.itemsize
    if width > _MAX_WIDTH or not _expand(
        source.ctypes.data, len(runs), width, *table, target.ctypes.data, len(target)
    ):
        raise ValueError("the runs are cut short, or name no entry")


@entry(nogil=True)
def _expand(
    source: int, size: int, width: int, entries: int, n: int, item: int, target: int, count: int
) -> bool:
    end = source + size
    while count:
        header, shift = 0, 0
        while True:
            if source >= end or shift > 28:
                return False
            byte = bytes_at(source)[0]
            header, shift, source = header | (byte & 127) << shift, shift + 7, source + 1
            if byte < 128:
                break
        is_packed = header & 1
        length = min(count, (header >> 1) * 8 if is_packed else header >> 1)
        used = ((length if is_packed else 1) * width + 7) >> 3
        if not length or source + used > end:
            return False
        run = source, is_packed, width, n, length
        if item == 1:
            is_whole = _run(bytes_at(entries), bytes_at(target), *run)
        elif item == 2:
            is_whole = _run(int16s_at(entries), int16s_at(target), *run)
        elif item == 4:
            is_whole = _run(int32s_at(entries), int32s_at(target), *run)
        else:
            is_whole = _run(int64s_at(entries), int64s_at(target), *run)
        if not is_whole:
            return False
        source, target, count = source + used, target + length * item, count - length
    return True


@helper
def _run(
    entries: Any, target: Any, source: int, is_packed: int, width: int, n: int, length: int
) -> bool:
    mask = (1 << (width if is_packed else width + 7 & -8)) - 1
    if not is_packed:
        index = int64s_at(source)[0] & mask
        if index >= n:
            return False
        value = entries[index]
        for at in range(length):
            target[at] = value
        return True
    for at in range(length):
        bit = at * width
        index = int64s_at(source + (bit >> 3))[0] >> (bit & 7) & mask
        if index >= n:
            return False
        target[at] = entries[index]
    return True
