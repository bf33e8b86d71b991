"""Reads an HDF5 dataset's bytes straight from the file, where h5py says that they are.

h5py decodes one chunk at a time in a process, under a lock, with zlib. This runs on any number of
threads, with libdeflate, and keeps no handle open.
"""

from collections.abc import Callable
from itertools import product
from math import prod
from typing import Any

import deflate
import numpy as np

from stoker.storage.formats.compression import unzstd

_DEFLATE, _SHUFFLE, _ZSTD = 1, 2, 32015
_DECOMPRESSORS: dict[int, Callable[[Any, int], Any]] = {
    _DEFLATE: deflate.zlib_decompress,
    _ZSTD: unzstd,
}


def contiguous(dataset: Any, file: np.ndarray) -> np.ndarray | None:
    """The dataset as a view of the file, if it is stored in one piece."""
    offset = dataset.id.get_offset()
    if offset is None or not dataset.size or dataset.id.get_storage_size() != dataset.nbytes:
        return None
    return np.ndarray(dataset.shape, dataset.dtype, file, offset)


def chunked(dataset: Any, file: np.ndarray) -> "ChunkReader | None":
    """None unless every filter is known, and the chunks are exactly those of the grid."""
    if dataset.chunks is None or not hasattr(dataset.id, "chunk_iter"):
        return None
    # HDF5 lists the chunks of such a dataset at wrong places, which may even form a whole grid.
    if dataset.maxshape.count(None) == 1 and dataset.maxshape[0] is not None:
        return None
    options = dataset.id.get_create_plist()
    filters = [options.get_filter(at)[0] for at in range(options.get_nfilters())]
    if filters not in ([*a, *b] for a in ([], [_SHUFFLE]) for b in ([], [_DEFLATE], [_ZSTD])):
        return None
    grid = [-(-side // chunk) for side, chunk in zip(dataset.shape, dataset.chunks, strict=True)]
    found: list[Any] = []
    dataset.id.chunk_iter(found.append)
    if len(found) != prod(grid) or not found:
        return None
    found.sort()
    corners = np.indices(grid).reshape(len(grid), -1).T * dataset.chunks
    if not np.array_equal([chunk[0] for chunk in found], corners):
        return None
    places = np.array([chunk[1:] for chunk in found], np.int64)
    may_skip = 1 << len(filters) - 1 if filters and filters[-1] in _DECOMPRESSORS else 0
    if (places[:, 0] & ~may_skip).any():
        return None
    return ChunkReader(dataset, file, filters, places.reshape(grid[0], -1, 3))


class ChunkReader:
    def __init__(self, dataset: Any, file: np.ndarray, filters: list[int], places: np.ndarray):
        self.shape, self.chunk, self.dtype = dataset.shape, dataset.chunks, dataset.dtype
        self.file = file.data
        #: For each band of rows, and each chunk across it: the filters skipped, offset and size.
        self.places = places
        self.shuffled = _SHUFFLE in filters and self.dtype.itemsize > 1
        self.decompress = _DECOMPRESSORS.get(filters[-1]) if filters else None
        self.last_filter = 1 << max(0, len(filters) - 1)
        self.chunk_bytes = prod(self.chunk) * self.dtype.itemsize
        sides = zip(self.shape[1:], self.chunk[1:], strict=True)
        cuts = [[slice(at, at + step) for at in range(0, side, step)] for side, step in sides]
        self.regions = list(product(*cuts))
        self.padded = [cut[-1].stop for cut in cuts]

    def __call__(self, start: int, stop: int) -> np.ndarray:
        height = self.chunk[0]
        first = start // height
        places = self.places[first : -(-stop // height)]
        if len(self.regions) == 1:
            rows = self._decoded(places[:, 0])
        else:
            rows = np.empty((len(places) * height, *self.padded), self.dtype)
            for across, region in enumerate(self.regions):
                rows[:, *region] = self._decoded(places[:, across])
        start, stop = start - first * height, stop - first * height
        return rows[start:stop, *map(slice, self.shape[1:])]

    def matches(self, read: Callable[[tuple[slice, ...]], np.ndarray]) -> bool:
        """Whether the second chunk, and the last, which may be partial, are what `read` gives."""
        count = len(self.places) * len(self.regions)
        for number in {min(1, count - 1), count - 1}:
            band, across = divmod(number, len(self.regions))
            rows = slice(band * self.chunk[0], (band + 1) * self.chunk[0])
            try:
                wanted = read((rows, *self.regions[across]))
                got = self._decoded(self.places[band : band + 1, across])
            except Exception:  # Each decompressor has its own. h5py will report real damage.
                return False
            if got[*map(slice, wanted.shape)].tobytes() != wanted.tobytes():
                return False
        return True

    def _decoded(self, places: np.ndarray) -> np.ndarray:
        """Chunks, one below the other."""
        chunks = []
        for skipped, offset, size in places.tolist():
            chunk = self.file[offset : offset + size]
            if self.decompress and not skipped & self.last_filter:
                chunk = self.decompress(chunk, self.chunk_bytes)
            chunks.append(chunk)
        data = np.frombuffer(chunks[0] if len(chunks) == 1 else b"".join(chunks), np.uint8)
        if self.shuffled and chunks:
            planes = data.reshape(len(chunks), self.dtype.itemsize, -1)
            data = np.stack([planes[:, byte] for byte in range(self.dtype.itemsize)], axis=-1)
        return data.view(self.dtype).reshape(len(chunks) * self.chunk[0], *self.chunk[1:])
