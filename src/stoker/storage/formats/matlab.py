"""MATLAB 7.3 files: HDF5 in which each array is transposed, with its class as an attribute."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from stoker.errors import StokerError
from stoker.storage import sizes
from stoker.storage.formats import base, hdf5, named_arrays, npy, objects
from stoker.storage.formats.base import ColumnPiece, Splits
from stoker.storage.formats.stored_array import Arrays, StoredArray
from stoker.storage.samples.structure import Leaf

_AXES = ("first", "last")


def is_matlab(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(6) == b"MATLAB"


def splits_in(path: Path, columns: list[str] | None) -> Splits:
    """A column may say which of its axes has the rows: `X:first` or `X:last`."""
    if is_matlab(path) and not hdf5.h5py().is_hdf5(path):
        raise StokerError(
            f"{path} is older than MATLAB 7.3. Save it with -v7.3, or convert it with "
            "scipy.io.loadmat and np.savez."
        )
    asked = (name.rpartition(":") for name in columns or ())
    axes = {name: axis for name, _, axis in asked if axis in _AXES}
    names = columns and [
        n.rpartition(":")[0] if n.endswith((":first", ":last")) else n for n in columns
    ]
    with hdf5.open_file(path) as file:
        arrays = {
            name: _variable(path, name, member)
            for name, member in hdf5.members(file, _is_struct)
            if member is not None
            and not name.startswith("#")
            and "MATLAB_empty" not in member.attrs
        }
    return named_arrays.splits_of(path, arrays, names, partial(_oriented, path, axes))


def _is_struct(group: Any) -> bool:
    return not group.name.startswith("/#") and "MATLAB_sparse" not in group.attrs


def _class_of(member: Any) -> str:
    name = member.attrs.get("MATLAB_class", "")
    return name.decode() if isinstance(name, bytes) else name


def _is_readable(member: Any) -> bool:
    """Sparse matrices, and objects such as strings and tables, have private layouts."""
    return hasattr(member, "dtype") and "MATLAB_object_decode" not in member.attrs


def _variable(path: Path, name: str, member: Any) -> StoredArray:
    if not _is_readable(member):
        kind = "sparse matrix" if "MATLAB_sparse" in member.attrs else _class_of(member)

        def refuse(*_: Any) -> Any:
            raise StokerError(
                f"{name} in {path} is a MATLAB {kind}, which stoker does not read. Save it as a "
                f"full array or a cell array of char, or leave it out with {base.COLUMNS}"
            )

        return StoredArray((0,), np.dtype(object), refuse, refuse)
    shape, is_text = member.shape[::-1], _class_of(member) == "char"
    empty = _converted(member, np.zeros((0, 0), member.dtype))
    value = partial(_read, path, name, ())

    def along(axis: int, own: tuple[int, ...]) -> StoredArray:
        column = partial(_column, path, name, len(shape) - 1 - axis, own, empty.dtype)
        return StoredArray(own, empty.dtype, column, value)

    if is_text or (len(shape) == 2 and 1 in shape):
        rows = shape[0] if is_text else max(shape)
        return along(shape.index(rows), (rows,) if rows > 1 else ())
    last = along(len(shape) - 1, (shape[-1], *shape[:-1]))
    return replace(along(0, shape), by_last_axis=last)


def _oriented(path: Path, axes: dict[str, str], arrays: Arrays) -> Arrays:
    """Tables have their rows first and image stacks have them last: the common length decides."""
    ways = {name: [array, *filter(None, [array.by_last_axis])] for name, array in arrays.items()}
    for name, array in arrays.items():
        if name in axes:
            ways[name] = ways[name][-1:] if axes[name] == "last" else [array]
    lengths = set.intersection(*({way.rows for way in own} for own in ways.values()))
    fitting = {name: [w for w in own if w.rows in lengths] or own[:1] for name, own in ways.items()}
    for name, (first, *others) in fitting.items():
        if others and (len(first.shape) > 2 or (len(lengths) == 1 and len(arrays) > 1)):
            raise StokerError(
                f"{name} in {path} is {'x'.join(map(str, first.shape))}, and its samples could lie "
                f"along either end. Give {base.COLUMNS} as {name}:first or {name}:last"
            )
    rows = next(iter(fitting.values()))[0].rows
    return {name: min(own, key=lambda way: way.rows != rows) for name, own in fitting.items()}


def _column(
    path: Path, stored_as: str, axis: int, shape: tuple[int, ...], dtype: np.dtype, name: str
) -> tuple[Leaf, ColumnPiece]:
    """`axis` is the rows' in the file."""

    def read(start: int, stop: int) -> np.ndarray:
        values = _read(path, stored_as, (*[slice(None)] * axis, slice(start, stop)))
        rows = np.moveaxis(values, max(0, values.ndim - 1 - axis), 0)
        return rows.reshape(stop - start, *shape[1:])

    if dtype.hasobject:
        piece = objects.piece(str(path), shape[0], lambda row: read(row, row + 1).tolist()[0])
        return objects.leaf(name), piece
    leaf = npy.leaf_for(name, dtype, shape[1:])
    bounds = base.even_bounds(shape[0], max(1, sizes.SPAN_BYTES // leaf.spec.row_bytes))
    return leaf, ColumnPiece(str(path), "decoded", bounds, lambda: npy.as_stored(leaf, read))


def _read(path: Path, name: str, region: tuple[slice, ...]) -> np.ndarray:
    with hdf5.open_file(path) as file:
        return _converted(file[name], file[name][region])


def _converted(dataset: Any, stored: np.ndarray, depth: int = 0) -> np.ndarray:
    """As MATLAB shows it. A char matrix is a vector of its lines."""
    values, kind = stored.T, _class_of(dataset)
    if kind == "char":
        lines = [line.astype("<u2").tobytes().decode("utf-16-le", "replace") for line in values]
        return np.array([line if depth else line.rstrip(" ") for line in lines], object)
    if values.dtype.hasobject:
        cells = np.empty(values.shape, object)
        for at, reference in np.ndenumerate(values):
            cells[at] = _cell(dataset.file[reference], depth + 1)
        return cells
    if values.dtype.names == ("real", "imag"):
        return values["real"] + 1j * values["imag"]
    return values.astype(bool) if kind == "logical" else values


def _cell(member: Any, depth: int) -> Any:
    if not _is_readable(member) or depth > sizes.MAX_DEPTH:
        raise StokerError(
            f"a cell in {member.file.filename} holds a MATLAB {_class_of(member)}, which stoker "
            f"does not read. Leave its array out with {base.COLUMNS}"
        )
    if "MATLAB_empty" in member.attrs:
        return "" if _class_of(member) == "char" else np.empty(0)
    values = _converted(member, member[()], depth)
    if values.size == 1:
        return values.flat[0]
    return values.tolist() if values.dtype.hasobject else values
