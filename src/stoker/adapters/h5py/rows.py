"""Rows of compressed HDF5 datasets, served from the cache.

To give one row, h5py inflates every chunk that the row touches. The other rows of those chunks
come at no cost, and are kept.
"""

import math
import os
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from stoker.cache.keys import key_of_file
from stoker.fallback import Event
from stoker.patching.patches import Patch, fetch, on_method

#: Rows that share chunks are read in one piece, if that is no larger than this.
MAX_BLOCK_BYTES = 256 * 2**20


class _Layout(NamedTuple):
    key: bytes
    block_rows: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]


def patches() -> list[Patch]:
    return on_method(sys.modules["h5py"].Dataset, "__getitem__", _read)


def _read(read: Callable[..., Any], dataset: Any, key: Any, *args: Any, **kwargs: Any) -> Any:
    row, *rest = key if type(key) is tuple and key else (key,)
    others = [part for part in rest if not (type(part) is slice and part == slice(None))]
    whole = not others or (len(others) == 1 and others[0] is ...)
    if whole and type(row) in (int, np.int64) and not (args or kwargs) and dataset.id.valid:
        layout = _layout_of(dataset)
        if layout and len(rest) < len(layout.shape) and 0 <= row < layout.shape[0]:
            found = _row(read, dataset, layout, int(row))
            if found is not None:
                return found if found.ndim else found[()]
    return read(dataset, key, *args, **kwargs)


def _row(read: Callable[..., Any], dataset: Any, layout: _Layout, row: int) -> Any:
    cache, out = fetch.resources.cache, np.empty(layout.shape[1:], layout.dtype)
    start = row - row % layout.block_rows
    key = layout.key + b" %d" % start
    if cache is None:
        return None
    if entry := cache.find(key):
        fetch.resources.tally[Event.CACHE_HIT] += 1
        return out if cache.copy(entry, [out], (row - start) * out.nbytes) else None
    if not cache.wants(key, out.nbytes * layout.block_rows):
        return None
    block = read(dataset, slice(start, start + layout.block_rows))
    cache.put_bytes(key, block)
    out[...] = block[row - start]
    return out


def _layout_of(dataset: Any) -> _Layout | None:
    """For compressed numbers in a local file that is open for reading only."""
    own = vars(dataset)
    if "_stoker_layout" not in own:
        h5py, layout = sys.modules["h5py"], None
        if dataset.id.get_create_plist().get_nfilters() and dataset.dtype.kind in "biuf":
            file, rows = h5py.h5i.get_file_id(dataset.id), dataset.chunks[0]
            is_local = file.get_access_plist().get_driver() == h5py.h5fd.SEC2
            size = rows * math.prod(dataset.shape[1:]) * dataset.dtype.itemsize
            suits = is_local and file.get_intent() == h5py.h5f.ACC_RDONLY and dataset.name
            if suits and 0 < size <= MAX_BLOCK_BYTES:
                key = key_of_file(os.fstat(file.get_vfd_handle()))
                name = f"hdf5 {dataset.name}".encode()
                layout = _Layout(key + name, rows, dataset.shape, dataset.dtype) if key else None
        own["_stoker_layout"] = layout
    return own["_stoker_layout"]
