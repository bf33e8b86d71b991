"""Parquet columns as blocks, for packs and for users' own files."""

from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from stoker.errors import require
from stoker.storage.blocks import Blobs, Block, Spec
from stoker.storage.formats import base


class RowGroups:
    """Holds a file's metadata and a mapping, but no handle: any thread or child can read."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.parquet = require("pyarrow.parquet", "parquet")
        self.buffer = arrow().py_buffer(base.map_file(path))
        self.metadata = self.parquet.read_metadata(arrow().BufferReader(self.buffer))
        self.groups = list(map(self.metadata.row_group, range(self.metadata.num_row_groups)))
        self.bounds = np.cumsum([0, *(group.num_rows for group in self.groups)])
        #: Readers that no thread is using. One takes as long to open as the file has columns.
        self.idle: list[Any] = []
        reader = self._reader()
        self.schema, self.leaf_paths = reader.schema_arrow, reader.reader.column_paths

    def _reader(self) -> Any:
        source = arrow().BufferReader(self.buffer)
        return self.parquet.ParquetFile(
            source, metadata=self.metadata, pre_buffer=False, page_checksum_verification=True
        )

    def leaves_under(self, names: list[str]) -> list[int]:
        return [at for at, path in enumerate(self.leaf_paths) if path[: len(names)] == names]

    def read(self, names: list[str], start: int, stop: int) -> Any:
        """Rows of one row group, of a column or of a field in one."""
        group = int(self.bounds.searchsorted(start, "right")) - 1
        try:
            reader = self.idle.pop()
        except IndexError:
            reader = self._reader()
        table = reader.read_row_group(group, [".".join(names)], use_threads=False)
        self.idle.append(reader)
        column = table.column(names[0])
        for name in names[1:]:
            column = column.flatten()[column.type.get_field_index(name)]
        return column.slice(start - self.bounds[group], stop - start)

    def has_nulls(self, names: list[str]) -> bool:
        """Reads only row groups whose statistics are missing, or count an empty list as null."""
        leaves = self.leaves_under(names)
        for at, group in enumerate(self.groups):
            counts = (getattr(group.column(leaf).statistics, "null_count", None) for leaf in leaves)
            if group.num_rows and any(count != 0 for count in counts):
                column = self.read(names, self.bounds[at], self.bounds[at + 1])
                if any(map(_holds_null, column.chunks)):
                    return True
        return False


def _holds_null(array: Any) -> bool:
    """A missing float does not count: it is read as NaN, which is what pandas wrote it from."""
    array = getattr(array, "storage", array)
    if is_list(array.type):
        return bool(array.null_count) or _holds_null(array.flatten())
    return bool(array.null_count) and not arrow().types.is_floating(array.type)


def to_block(column: Any, spec: Spec) -> Block:
    pa = arrow()
    if spec.content != "npy":
        array = _whole(column.cast(pa.large_binary()))
        _, offsets, data = array.buffers()
        edges = np.frombuffer(offsets, np.int64, len(array) + 1, 8 * array.offset)
        return Blobs(edges, np.frombuffer(data or b"", np.uint8))
    values = array = _whole(column)
    while is_list(values.type):
        values = values.flatten()
    flat = values.to_numpy(zero_copy_only=False).view(spec.dtype)
    if spec.shape is not None:
        return flat.reshape(len(array), *spec.shape)
    edges = array.offsets.to_numpy().astype(np.int64)
    return Blobs((edges - edges[0]) * spec.dtype.itemsize, flat.view(np.uint8))


def _whole(column: Any) -> Any:
    array = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    return getattr(array, "storage", array)


def is_list(kind: Any) -> bool:
    types = arrow().types
    return types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind)


@cache
def arrow() -> Any:
    return require("pyarrow", "parquet")
