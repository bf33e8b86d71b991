"""Reads a whole gzipped volume with libdeflate, which takes less than half of zlib's time."""

import gzip
import math
import os
from collections.abc import Callable
from typing import Any

import deflate
import numpy as np

from stoker import spot_checks
from stoker.fallback import Fallback
from stoker.patching.patches import fetch

#: What may follow the voxels, as an MGH file's tags do.
MAX_FOOTER_BYTES = 2**20
_WHAT = "reading a gzipped volume"


def read(
    from_file: Callable[..., Any], file: Any, shape: Any, dtype: Any, offset: int, order: str
) -> Any:
    """A file that is damaged, or has several gzip members, is left to nibabel's `from_file`."""
    tally, is_gzip = fetch.resources.tally, isinstance(file.fobj, gzip.GzipFile)
    try:
        if is_gzip and (array := _inflated(file, shape, dtype, offset, order)) is not None:
            if spot_checks.is_due(_WHAT):
                # The file's checksum covers the rest, and to read it twice would double the cost.
                first = array[..., :1] if order == "F" else array[:1]
                if first.tobytes() != from_file(first.shape, dtype, file, offset, order).tobytes():
                    difference = "it gives other voxels"
                    raise spot_checks.turn_off(_WHAT, _WHAT, "nibabel", difference, tally)
            return array
    except Fallback as reason:
        tally.fell_back(reason)
    return from_file(shape, dtype, file, offset, order)


def _inflated(file: Any, shape: Any, dtype: Any, offset: int, order: Any) -> np.ndarray | None:
    dtype, descriptor = np.dtype(dtype), file.fileno()
    end, length = offset + math.prod(map(int, shape)) * dtype.itemsize, os.fstat(descriptor).st_size
    if not shape or end == offset or offset % dtype.alignment or dtype.hasobject:
        return None
    size = int.from_bytes(os.pread(descriptor, 4, max(length - 4, 0)), "little")
    if not end <= size <= end + MAX_FOOTER_BYTES:
        return None
    try:
        data = deflate.gzip_decompress(os.pread(descriptor, length, 0))
    except (deflate.DeflateError, ValueError):
        return None
    return np.ndarray(shape, dtype, data, offset, order=order) if len(data) == size else None
