"""HDF5: a dataset for each column."""

from collections.abc import Callable, Iterator
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from stoker.errors import require
from stoker.storage import sizes
from stoker.storage.blocks import Block, ColumnSpec, Segment, rows_within
from stoker.storage.formats import base, hdf5_chunks, npy
from stoker.storage.formats.base import Access, ShardFiles


class Hdf5Shard(ShardFiles):
    suffix = ".h5"

    def write(self, columns: dict[ColumnSpec, Block]) -> None:
        # Made in memory: when the disk is full, HDF5 fails in ways that it can't recover from.
        with h5py().File(self.path, "w", driver="core", backing_store=False) as file:
            for name, array in base.flat_arrays(columns).items():
                file.create_dataset(name, data=array, **self._filters(array))
            file.flush()
            image = file.id.get_file_image()
        self.path.write_bytes(image)

    def _filters(self, array: np.ndarray) -> dict[str, Any]:
        if not self.codec.name or not array.size:
            return {}
        options = {"compression": "gzip", "compression_opts": self.codec.level}
        if self.codec.name == "zstd":
            options = dict(require("hdf5plugin", "hdf5").Zstd(clevel=self.codec.level))
        chunks = (rows_within(sizes.BLOCK_BYTES, array), *array.shape[1:])
        return options | {"chunks": chunks, "shuffle": array.itemsize > 1}

    @cached_property
    def _mapping(self) -> np.ndarray:
        return base.map_file(self.path)

    def segment(self, spec: ColumnSpec) -> Segment:
        with open_file(self.path) as file:
            # The pack's checksums show any wrong read.
            return base.flat_segment(spec, lambda n: reader(file[n], self._mapping, False)[1])


def members(
    group: Any, enters: Callable[[Any], bool] = lambda _: True, above: tuple[Any, ...] = ()
) -> Iterator[tuple[str, Any]]:
    """By path, with None for a broken link. Links are followed, but not in circles."""
    for name in group:
        member = group.get(name)
        if not isinstance(member, h5py().Group) or not enters(member):
            yield name, member
        elif member not in (group, *above):
            inner = members(member, enters, (group, *above))
            yield from ((f"{name}/{path}", found) for path, found in inner)


def reader(
    dataset: Any, mapping: np.ndarray, compare: bool
) -> tuple[Access, Callable[[int, int], np.ndarray]]:
    """With `compare`, chunks are read directly only if some of them match h5py's reading."""
    dtype = dataset.dtype
    laid_out_as_numpy = dataset.id.get_type().equal(h5py().h5t.py_create(dtype, logical=True))
    # Versions of HDF5 disagree on whether addresses count the user block.
    if laid_out_as_numpy and dtype.isnative and not (dtype.shape or dataset.file.userblock_size):
        if (array := hdf5_chunks.contiguous(dataset, mapping)) is not None:
            return "mapped", npy.slicer(array)
        chunks = hdf5_chunks.chunked(dataset, mapping)
        if chunks and (not compare or chunks.matches(partial(_region, dataset))):
            return "decoded", chunks
    return "decoded", through_h5py(dataset)


def through_h5py(dataset: Any) -> Callable[[int, int], np.ndarray]:
    path, name = Path(dataset.file.filename), dataset.name
    return lambda start, stop: read(path, name, slice(start, stop))


def read(path: Path, name: str, region: Any) -> Any:
    """Opens the file each time, so that no handle crosses a fork or keeps a writer out."""
    with open_file(path) as file:
        return _region(file[name], region)


def _region(dataset: Any, region: Any) -> Any:
    try:
        return dataset[region]
    except OSError:
        require("hdf5plugin", "hdf5")  # Importing it adds zstd, Blosc and other filters.
        return dataset[region]


def open_file(path: Path) -> Any:
    return h5py().File(path, "r")


def h5py() -> Any:
    return require("h5py", "hdf5")
