"""Parquet columns as blocks, for packs and for users' own files."""

import pickle
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from stoker.errors import require
from stoker.storage.blocks import Blobs, Block, Segment, Spec
from stoker.storage.formats import base, npy
from stoker.storage.formats.base import Contents, Piece
from stoker.storage.samples.structure import Branch, Leaf, Node


class RowGroups:
    """Holds a file's metadata and a mapping, but no handle: any thread or child can read."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.parquet = require("pyarrow.parquet", "parquet")
        self.buffer = _arrow().py_buffer(base.map_file(path))
        self.metadata = self.parquet.read_metadata(_arrow().BufferReader(self.buffer))
        self.groups = [self.metadata.row_group(at) for at in range(self.metadata.num_row_groups)]
        self.bounds = np.cumsum([0, *(group.num_rows for group in self.groups)])
        #: Readers that no thread is using. One takes as long to open as the file has columns.
        self.idle: list[Any] = []
        reader = self._reader()
        self.schema, self.leaf_paths = reader.schema_arrow, reader.reader.column_paths

    def _reader(self) -> Any:
        source = _arrow().BufferReader(self.buffer)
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
    if _is_list(array.type):
        return bool(array.null_count) or _holds_null(array.flatten())
    return bool(array.null_count) and not _arrow().types.is_floating(array.type)


def to_block(column: Any, spec: Spec) -> Block:
    pa = _arrow()
    if spec.content != "npy":
        array = _whole(column.cast(pa.large_binary()))
        _, offsets, data = array.buffers()
        edges = np.frombuffer(offsets, np.int64, len(array) + 1, 8 * array.offset)
        return Blobs(edges, np.frombuffer(data or b"", np.uint8))
    values = array = _whole(column)
    while _is_list(values.type):
        values = values.flatten()
    flat = values.to_numpy(zero_copy_only=False).view(spec.dtype)
    if spec.shape is not None:
        return flat.reshape(len(array), *spec.shape)
    edges = array.offsets.to_numpy().astype(np.int64)
    return Blobs((edges - edges[0]) * spec.dtype.itemsize, flat.view(np.uint8))


def _whole(column: Any) -> Any:
    array = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    return getattr(array, "storage", array)


def open_file(path: Path, columns: list[str] | None) -> Contents:
    """A user's own Parquet file."""
    groups = RowGroups(path)
    bounds = np.unique(groups.bounds)
    pieces: dict[str, Piece] = {}

    def node(names: list[str], kind: Any) -> Node:
        if _arrow().types.is_struct(kind):
            children = [node([*names, field.name], field.type) for field in kind]
            return Branch(["dict", *(field.name for field in kind)], children)
        leaf = _leaf("/".join(names), kind)
        if leaf is None or groups.has_nulls(names):
            leaf = Leaf("object", "/".join(names))
        opener = partial(_segment, groups, names, leaf)
        pieces[leaf.column] = Piece(str(path), "decoded", bounds, opener)
        return leaf

    # pandas stores the index of a shuffled or filtered frame, which is none of its columns.
    own = [name for name in groups.schema.names if not name.startswith("__index_level_")]
    names = base.chosen(path, groups.schema.names, columns or own)
    children = [node([name], groups.schema.field(name).type) for name in names]
    return Contents(int(bounds[-1]), Branch(["dict", *names], children), pieces)


def _leaf(name: str, kind: Any) -> Leaf | None:
    """None for a type that has no column of numbers, text or bytes."""
    pa = _arrow()
    types = pa.types
    if isinstance(kind, pa.FixedShapeTensorType) and not kind.permutation:
        inner = _leaf(name, kind.value_type)
        return inner and Leaf("array", name, inner.dtype, tuple(kind.shape))
    kind = getattr(kind, "storage_type", kind)
    text = kind.value_type if types.is_dictionary(kind) else kind
    if text in (pa.string(), pa.large_string(), pa.string_view()):
        return Leaf("text", name)
    if text in (pa.binary(), pa.large_binary(), pa.binary_view()):
        return Leaf("bytes", name)
    shape: list[Any] = []
    while _is_list(kind):
        shape.append(getattr(kind, "list_size", None))
        kind = kind.value_type
    is_number = types.is_boolean(kind) or types.is_integer(kind) or types.is_floating(kind)
    if not is_number or (None in shape and len(shape) > 1):
        return None
    return npy.leaf_for(name, pa.array([], kind).to_numpy(zero_copy_only=False).dtype, tuple(shape))


def _segment(groups: RowGroups, names: list[str], leaf: Leaf) -> Segment:
    def read(start: int, stop: int) -> Block:
        column = groups.read(names, start, stop)
        if leaf.type == "object":
            # These pickles are made here, from Arrow's values, and live only in memory.
            return Blobs.of([pickle.dumps(value) for value in column.to_pylist()])
        return to_block(column, leaf.spec)

    return read


def _is_list(kind: Any) -> bool:
    types = _arrow().types
    return types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind)


@cache
def _arrow() -> Any:
    return require("pyarrow", "parquet")
