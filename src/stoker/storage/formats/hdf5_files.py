"""Users' own HDF5 files."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from stoker.errors import StokerError
from stoker.storage import sizes
from stoker.storage.blocks import RaggedRows, Segment, raw
from stoker.storage.formats import base, hdf5, matlab, named_arrays, npy
from stoker.storage.formats.base import ColumnPiece, Splits
from stoker.storage.formats.hdf5 import h5py, open_file
from stoker.storage.formats.stored_array import StoredArray
from stoker.storage.samples.structure import Leaf

#: Of values whose size is not known before they are read.
_VARIABLE_BLOCK_ROWS = 64
#: What HDF5's own conventions and PyTables add to each dataset.
_OWN_ATTRIBUTES = ("CLASS", "IMAGE_", "INTERLACE_MODE", "DIMENSION_", "VERSION", "TITLE", "FLAVOR")


def splits_in(path: Path, columns: list[str] | None) -> Splits:
    if matlab.is_matlab(path):
        return matlab.splits_in(path, columns)
    mapping = cache(base.map_file)
    with open_file(path) as file:
        arrays = {
            name: StoredArray(
                (0,) if dataset is None else dataset.shape + dataset.dtype.shape,
                np.dtype(object) if dataset is None else dataset.dtype.base,
                partial(_column, path, name, mapping),
                partial(hdf5.read, path, name, ()),
                partial(_attributes, path, name),
            )
            for name, dataset in hdf5.members(file)
            if dataset is None or getattr(dataset, "shape", None) is not None
        }
        notes = {name: _note(path, value) for name, value in _readable(file.attrs)}
    return named_arrays.splits_of(path, arrays, columns, notes=notes)


def _note(path: Path, value: Any) -> StoredArray:
    array = np.asarray(value)
    return StoredArray(
        array.shape, array.dtype, partial(npy.column_of, path, array.copy), array.copy
    )


def _readable(attributes: Any) -> Iterator[tuple[str, Any]]:
    for key in attributes:
        with suppress(OSError, TypeError):  # NumPy has no such type.
            yield key, attributes[key]


def _attributes(path: Path, name: str) -> dict[str, Any]:
    """The dataset's own, and its group's."""
    with open_file(path) as file:
        owners = [file[name].parent, file[name]] if "/" in name else [file[name]]
        return {key: value for owner in owners for key, value in _plain_attributes(owner)}


def _plain_attributes(owner: Any) -> Iterator[tuple[str, Any]]:
    for key, value in _readable(owner.attrs):
        is_plain = isinstance(value, str | bytes) or not np.asarray(value).dtype.hasobject
        if is_plain and not key.startswith(_OWN_ATTRIBUTES):
            yield key, value


def _column(
    path: Path, stored_as: str, mapping: Callable[[Path], np.ndarray], name: str
) -> tuple[Leaf, ColumnPiece]:
    with open_file(path) as file:
        if (dataset := file.get(stored_as)) is None:
            raise StokerError(
                f"{stored_as} in {path} is a link to nothing. Leave it out with {base.COLUMNS}"
            )
        where, rows, dtype = dataset.file.filename, len(dataset), dataset.dtype
        if dtype.hasobject:
            leaf, segment = _variable(name, dataset)
            bounds = base.even_bounds(rows, _VARIABLE_BLOCK_ROWS)
            return leaf, ColumnPiece(where, "decoded", bounds, lambda: segment)
        leaf = npy.leaf_for(name, dtype.base, dataset.shape[1:] + dtype.shape)
        access, read = hdf5.reader(dataset, mapping(Path(where)), compare=True)
        height = dataset.chunks[0] if dataset.chunks else 1
    block_rows = height * max(1, sizes.SPAN_BYTES // max(1, height * leaf.spec.row_bytes))
    bounds = base.even_bounds(rows, block_rows)
    return leaf, ColumnPiece(where, access, bounds, lambda: npy.as_stored(leaf, read))


def _variable(name: str, dataset: Any) -> tuple[Leaf, Segment]:
    """Strings, or arrays of varying length."""
    string, element = h5py().check_string_dtype(dataset.dtype), dataset.dtype.metadata or {}
    read = hdf5.through_h5py(dataset)
    if dataset.ndim == 1 and string:
        leaf = Leaf("text" if string.encoding == "utf-8" else "bytes", name)
        return leaf, lambda start, stop: RaggedRows.of(read(start, stop))  # type: ignore[arg-type]
    if dataset.ndim == 1 and "vlen" in element and np.dtype(element["vlen"]).kind in "biuf":
        leaf = Leaf("array", name, np.dtype(element["vlen"]).name)
        return leaf, lambda start, stop: RaggedRows.of(
            [raw(row.astype(leaf.dtype)) for row in read(start, stop)]
        )
    raise StokerError(
        f"{name} in {dataset.file.filename} holds references or nested values of varying length, "
        f"which stoker does not read. Leave it out with {base.COLUMNS}"
    )
