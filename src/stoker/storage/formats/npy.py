"""Memory-mapped .npy files: one for each column of each shard."""

from collections.abc import Callable, Sequence
from math import prod
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from stoker.errors import StokerError
from stoker.storage.blocks import Block, ColumnSpec, Segment, raw
from stoker.storage.formats import base, mappings
from stoker.storage.formats.base import Access, ColumnPiece, PartContents, ShardFiles
from stoker.storage.samples import arrays
from stoker.storage.samples.structure import Leaf


class NpyHeader(NamedTuple):
    shape: tuple[int, ...]
    is_fortran: bool
    dtype: np.dtype
    #: Where the values start.
    offset: int

    @classmethod
    def read(cls, file: IO[bytes]) -> "NpyHeader":
        version = np.lib.format.read_magic(file)
        if version not in ((1, 0), (2, 0)):
            raise ValueError(f"an array has version {version[0]} of the .npy format")
        reader = getattr(np.lib.format, f"read_array_header_{version[0]}_0")
        shape, is_fortran, dtype = reader(file)
        return cls(shape, is_fortran, dtype, file.tell())

    def view(self, file: np.ndarray) -> np.ndarray:
        values = file[self.offset : self.offset + prod(self.shape) * self.dtype.itemsize]
        return values.view(self.dtype).reshape(self.shape, order="F" if self.is_fortran else "C")


class NpyShard(ShardFiles):
    """Past the process's share of mappings, a shard is read by the block and cached."""

    compressible = False
    _is_mapped = False

    @property
    def access(self) -> Access:
        return "mapped" if self._is_mapped else "decoded"

    def prepare(self, specs: Sequence[ColumnSpec]) -> None:
        self._is_mapped = mappings.reserve(sum(1 + (spec.shape is None) for spec in specs), self)

    def paths_of(self, spec: ColumnSpec) -> list[Path]:
        names = [spec.name, base.offsets_name(spec)] if spec.shape is None else [spec.name]
        return [self._file(name) for name in names]

    def write(self, columns: dict[ColumnSpec, Block]) -> None:
        for name, array in base.flat_arrays(columns).items():
            with self._file(name).open("wb") as file:
                # Not np.save, whose error does not say that the disk is full.
                header = np.lib.format.header_data_from_array_1_0(array)
                np.lib.format.write_array_header_1_0(file, header)
                file.write(raw(array).data)

    def segment(self, spec: ColumnSpec) -> Segment:
        if self._is_mapped:
            return base.flat_segment(spec, lambda name: slicer(_mapped(self._file(name))))
        return base.flat_segment(spec, lambda name: _unmapped(self._file(name)))

    def _file(self, name: str) -> Path:
        return self.folder / f"{self.stem}.{name}.npy"


def open_file(path: Path, columns: list[str] | None) -> PartContents:
    """A user's own .npy file."""
    if columns is not None:
        raise StokerError(f"{path} is one array, so it has no columns to choose. Omit columns=")
    array = _mapped(path)
    if array.ndim == 0:
        raise StokerError(f"{path} holds a single value, so it has no rows")
    leaf, piece = column_of(path, lambda: array, "data")
    return PartContents(len(array), leaf, {leaf.column: piece})


def column_of(path: Path, load: Callable[[], np.ndarray], name: str) -> tuple[Leaf, ColumnPiece]:
    array = load()
    leaf = leaf_for(name, array.dtype, array.shape[1:])
    segment = as_stored(leaf, slicer(array))
    in_place = array.dtype.isnative and array.flags.c_contiguous
    bounds = base.even_bounds(len(array), max(1, len(array)) if in_place else 1)
    return leaf, ColumnPiece(str(path), "mapped" if in_place else "direct", bounds, lambda: segment)


def leaf_for(name: str, dtype: np.dtype, shape: tuple[int, ...]) -> Leaf:
    """A row of an array, in this machine's byte order, which is the only one that torch takes."""
    dtype_name = arrays.dtype_name(dtype.newbyteorder("="))
    stored = shape if arrays.is_plain(dtype_name) else (*shape, dtype.itemsize)
    return Leaf("array" if shape else "scalar", name, dtype_name, stored)


def as_stored(leaf: Leaf, read: Callable[[int, int], np.ndarray]) -> Segment:
    """Gives the rows of a user's array as `leaf_for` describes them."""
    shape, plain = leaf.spec.shape or (), arrays.is_plain(leaf.dtype)

    def segment(start: int, stop: int) -> np.ndarray:
        rows = read(start, stop)
        if not rows.dtype.isnative:
            rows = rows.astype(rows.dtype.newbyteorder("="))
        return rows if plain else raw(rows).reshape(len(rows), *shape)

    return segment


def _mapped(path: Path) -> np.ndarray:
    header = np.lib.format.open_memmap(path, "r")
    order = "C" if header.flags.c_contiguous else "F"
    return np.ndarray(header.shape, header.dtype, base.map_file(path), header.offset, order=order)  # type: ignore[arg-type]


def _unmapped(path: Path) -> Callable[[int, int], np.ndarray]:
    with path.open("rb") as file:
        (_, *shape), _, dtype, offset = NpyHeader.read(file)
    size = prod(shape)

    def read(start: int, stop: int) -> np.ndarray:
        at = offset + start * size * dtype.itemsize
        values = np.fromfile(path, dtype, (stop - start) * size, offset=at)
        return values.reshape(stop - start, *shape)

    return read


def slicer(array: np.ndarray) -> Callable[[int, int], np.ndarray]:
    return lambda start, stop: array[start:stop]
