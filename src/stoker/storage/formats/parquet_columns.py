"""Parquet columns as blocks, for packs and for users' own files."""

from collections.abc import Iterator
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from stoker.errors import require
from stoker.storage import sizes
from stoker.storage.blocks import Block, ColumnSpec, RaggedRows
from stoker.storage.formats import base


class RowGroups:
    """Holds a file's metadata and a mapping, but no handle: any thread or child can read."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.parquet = require("pyarrow.parquet", "parquet")
        self.bytes = base.map_file(path)
        self.buffer = arrow().py_buffer(self.bytes)
        self.metadata = self.parquet.read_metadata(arrow().BufferReader(self.buffer))
        self.groups = list(map(self.metadata.row_group, range(self.metadata.num_row_groups)))
        self.bounds = np.cumsum([0, *(group.num_rows for group in self.groups)])
        #: Readers that no thread is using. One takes as long to open as the file has columns.
        self.idle: list[Any] = []
        reader = self._reader()
        self.schema = reader.schema_arrow
        self._leaves: dict[tuple[str, ...], list[int]] = {}
        for at, names in enumerate(reader.reader.column_paths):
            for depth in range(len(names)):
                self._leaves.setdefault(tuple(names[: depth + 1]), []).append(at)

    def _reader(self) -> Any:
        source = arrow().BufferReader(self.buffer)
        return self.parquet.ParquetFile(
            source, metadata=self.metadata, pre_buffer=False, page_checksum_verification=True
        )

    def leaves_under(self, names: list[str]) -> list[int]:
        """By number, as pyarrow can't tell a column `a.b` from the field `b` of `a` by name."""
        return self._leaves[tuple(names)]

    def group_of(self, row: int) -> int:
        return int(self.bounds.searchsorted(row, "right")) - 1

    def count_values(self, names: list[str]) -> int:
        leaves = self.leaves_under(names)
        return sum(group.column(leaf).num_values for group in self.groups for leaf in leaves)

    def read(self, names: list[str], start: int, stop: int) -> Any:
        """Rows of one row group, of a column or of a field in one."""
        group = self.group_of(start)
        try:
            reader = self.idle.pop()
        except IndexError:
            reader = self._reader()
        table = reader.reader.read_row_group(group, self.leaves_under(names), use_threads=False)
        self.idle.append(reader)
        return _field(table, names).slice(start - self.bounds[group], stop - start)

    def slice_rows(self, names: list[str]) -> list[int]:
        """For each row group, how many rows of this column are decoded at a time in a pass."""
        leaves, found = self.leaves_under(names), []
        for group in self.groups:
            chunks = list(map(group.column, leaves))
            n_bytes = sum(max(c.total_uncompressed_size, 8 * c.num_values) for c in chunks)
            found.append(max(1, group.num_rows * sizes.SLICE_BYTES // max(1, n_bytes)))
        return found

    def slices(self, names: list[str], group: int, rows: int) -> Iterator[Any]:
        """A row group in small parts. Whole, it takes about four times its size to decode."""
        batches = self._reader().reader.iter_batches(rows, [group], self.leaves_under(names), False)
        return (_field(arrow().Table.from_batches([batch]), names) for batch in batches)

    def has_nulls(self, names: list[str], is_struct: bool = False) -> bool:
        """Reads only row groups whose statistics are missing, or count an empty list as null.

        Of a struct, only its own count. They show in each of its fields.
        """
        leaves, combine = self.leaves_under(names), all if is_struct else any
        doubtful = [
            at
            for at, group in enumerate(self.groups)
            if group.num_rows
            if combine(getattr(group.column(n).statistics, "null_count", 1) != 0 for n in leaves)
        ]
        rows = self.slice_rows(names) if doubtful else []
        parts = (part for at in doubtful for part in self.slices(names, at, rows[at]))
        return any(_holds_null(chunk) for part in parts for chunk in part.chunks)


class SequentialReader:
    """Reads a column from front to back, for one thread. Going back starts the row group again."""

    def __init__(self, groups: RowGroups, names: list[str]) -> None:
        self._groups, self._names, self._rows = groups, names, groups.slice_rows(names)
        ranges = map(range, groups.bounds[:-1], groups.bounds[1:], self._rows)
        self.bounds = np.array([*chain.from_iterable(ranges), groups.bounds[-1]])
        self._slices: Iterator[Any] = iter(())
        #: The row group of `_slices`, and the row that it gives next.
        self._group, self._row = -1, 0

    def read(self, start: int, stop: int) -> Any:
        group = self._groups.group_of(start)
        if group != self._group or start < self._row:
            self._slices = self._groups.slices(self._names, group, self._rows[group])
            self._group, self._row = group, int(self._groups.bounds[group])
        chunks: list[Any] = []
        while self._row < stop:
            part = next(self._slices)
            chunks += part.chunks if self._row >= start else []
            self._row += len(part)
        return arrow().chunked_array(chunks)


def _field(table: Any, names: list[str]) -> Any:
    column = table.column(names[0])
    for name in names[1:]:
        column = column.flatten()[column.type.get_field_index(name)]
    return column


def _holds_null(array: Any) -> bool:
    """A missing float does not count: it is read as NaN, which is what pandas wrote it from."""
    array = getattr(array, "storage", array)
    if is_list(array.type):
        return bool(array.null_count) or _holds_null(array.flatten())
    return bool(array.null_count) and not arrow().types.is_floating(array.type)


def to_block(column: Any, spec: ColumnSpec) -> Block:
    pa = arrow()
    if spec.content != "npy":
        array = _whole(column.cast(pa.large_binary()))
        _, offsets, data = array.buffers()
        edges = np.frombuffer(offsets, np.int64, len(array) + 1, 8 * array.offset)
        return RaggedRows(edges, np.frombuffer(data or b"", np.uint8))
    values = array = _whole(column)
    while is_list(values.type):
        values = values.flatten()
    flat = _numbers(values, spec.dtype)
    if spec.shape is not None:
        return flat.reshape(len(array), *spec.shape)
    edges = _numbers(array.offsets, np.dtype(f"i{array.offsets.type.byte_width}")).astype(np.int64)
    return RaggedRows((edges - edges[0]) * spec.dtype.itemsize, flat.view(np.uint8))


def _numbers(array: Any, dtype: np.dtype) -> np.ndarray:
    """Where it can, this avoids `to_numpy`, which takes half a second to import pandas."""
    if array.null_count or not len(array) or array.type.bit_width != 8 * dtype.itemsize:
        return array.to_numpy(zero_copy_only=False).view(dtype)
    return np.frombuffer(array.buffers()[1], dtype, len(array), array.offset * dtype.itemsize)


def _whole(column: Any) -> Any:
    array = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    return getattr(array, "storage", array)


def is_list(kind: Any) -> bool:
    types = arrow().types
    return types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind)


@cache
def arrow() -> Any:
    return require("pyarrow", "parquet")
