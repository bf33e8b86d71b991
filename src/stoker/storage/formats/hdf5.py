"""HDF5: a dataset for each column."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from stoker.errors import StokerError, require
from stoker.storage import sizes
from stoker.storage.blocks import Blobs, Block, Segment, Spec, raw, rows_within
from stoker.storage.formats import base, hdf5_chunks, npy
from stoker.storage.formats.base import Access, Contents, Piece, ShardFiles
from stoker.storage.samples.structure import Branch, Leaf, Node

#: Of values whose size is not known before they are read.
_VARIABLE_BLOCK_ROWS = 64


class Hdf5Shard(ShardFiles):
    suffix = ".h5"

    def write(self, columns: dict[Spec, Block]) -> None:
        # Made in memory: when the disk is full, HDF5 fails in ways that it can't recover from.
        with _h5py().File(self.path, "w", driver="core", backing_store=False) as file:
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

    def segment(self, spec: Spec) -> Segment:
        mapping = base.map_file(self.path)
        with _open(self.path) as file:
            return base.flat_segment(spec, lambda name: _reader(file[name], mapping)[1])


def open_file(path: Path, columns: list[str] | None) -> Contents:
    """A user's own HDF5 file."""
    mapping = base.map_file(path)
    with _open(path) as file:
        found = dict(_datasets(file))
        datasets = {name: found[name] for name in base.chosen(path, list(found), columns)}
        lengths = {len(dataset) for dataset in datasets.values()}
        if len(lengths) > 1:
            listed = ", ".join(f"{name} ({len(d):,})" for name, d in datasets.items())
            raise StokerError(
                f"the datasets in {path} differ in length, so they don't form rows: {listed}. "
                "Choose some with PackedDataset(path, columns=[...])"
            )
        children: list[Node] = []
        pieces = {}
        for name, dataset in datasets.items():
            own = mapping if dataset.file == file else base.map_file(Path(dataset.file.filename))
            leaf, pieces[name] = _column(name, dataset, own)
            children.append(leaf)
    return Contents(lengths.pop(), Branch(["dict", *datasets], children), pieces)


def _datasets(group: Any, prefix: str = "", above: tuple[Any, ...] = ()) -> Iterator[Any]:
    """Each dataset that has rows, by its path. Links are followed, but not in circles."""
    for name, member in group.items():
        if isinstance(member, _h5py().Group):
            if member not in (group, *above):
                yield from _datasets(member, f"{prefix}{name}/", (group, *above))
        elif getattr(member, "shape", None):
            yield prefix + name, member


def _column(name: str, dataset: Any, mapping: np.ndarray) -> tuple[Leaf, Piece]:
    where, rows = dataset.file.filename, len(dataset)
    if dataset.dtype.hasobject:
        leaf, segment = _variable(name, dataset)
        bounds = base.even_bounds(rows, _VARIABLE_BLOCK_ROWS)
        return leaf, Piece(where, "decoded", bounds, lambda: segment)
    leaf = npy.leaf_for(name, dataset.dtype, dataset.shape[1:])
    access, read = _reader(dataset, mapping)
    height = dataset.chunks[0] if dataset.chunks else 1
    block_rows = height * max(1, sizes.SPAN_BYTES // max(1, height * leaf.spec.row_bytes))
    bounds = base.even_bounds(rows, block_rows)
    return leaf, Piece(where, access, bounds, lambda: npy.as_stored(leaf, read))


def _variable(name: str, dataset: Any) -> tuple[Leaf, Segment]:
    """Strings, or arrays of varying length."""
    string, element = _h5py().check_string_dtype(dataset.dtype), dataset.dtype.metadata or {}
    read = _through_h5py(dataset)
    if dataset.ndim == 1 and string:
        leaf = Leaf("text" if string.encoding == "utf-8" else "bytes", name)
        return leaf, lambda start, stop: Blobs.of(read(start, stop))  # type: ignore[arg-type]
    if dataset.ndim == 1 and "vlen" in element and np.dtype(element["vlen"]).kind in "biuf":
        leaf = Leaf("array", name, np.dtype(element["vlen"]).name)
        return leaf, lambda start, stop: Blobs.of(
            [raw(row.astype(leaf.dtype)) for row in read(start, stop)]
        )
    raise StokerError(
        f"{name} in {dataset.file.filename} holds references or nested values of varying length, "
        "which stoker does not read. Leave it out with PackedDataset(path, columns=[...])"
    )


def _reader(dataset: Any, mapping: np.ndarray) -> tuple[Access, Callable[[int, int], np.ndarray]]:
    dtype = dataset.dtype
    laid_out_as_numpy = dataset.id.get_type().equal(_h5py().h5t.py_create(dtype, logical=True))
    # Versions of HDF5 disagree on whether addresses count the user block.
    if laid_out_as_numpy and dtype.isnative and not (dtype.shape or dataset.file.userblock_size):
        if (array := hdf5_chunks.contiguous(dataset, mapping)) is not None:
            return "mapped", npy.slicer(array)
        if chunks := hdf5_chunks.chunked(dataset, mapping):
            return "decoded", chunks
    return "decoded", _through_h5py(dataset)


def _through_h5py(dataset: Any) -> Callable[[int, int], np.ndarray]:
    return partial(_read, Path(dataset.file.filename), dataset.name)


def _read(path: Path, name: str, start: int, stop: int) -> np.ndarray:
    """Opens the file each time, so that no handle crosses a fork or keeps a writer out."""
    require("hdf5plugin", "hdf5")
    with _open(path) as file:
        return file[name][start:stop]


def _open(path: Path) -> Any:
    return _h5py().File(path, "r")


def _h5py() -> Any:
    return require("h5py", "hdf5")
