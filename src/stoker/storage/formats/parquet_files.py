"""Users' own Parquet files: one, or the parts of one table."""

import pickle
import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np

from stoker.errors import StokerError
from stoker.storage.blocks import Blobs, Block, Segment
from stoker.storage.formats import base, npy
from stoker.storage.formats.base import Contents, Piece
from stoker.storage.formats.parquet_columns import Pass, RowGroups, arrow, is_list, to_block
from stoker.storage.samples.structure import Branch, Leaf, Node

_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
_PARTITION_BLOCK_ROWS = 4096
#: pandas and Dask store the index of a frame, which is none of its columns.
_INDEX_NAMES = ("__index_level_", "__null_dask_index__")


def open_file(path: Path, columns: list[str] | None) -> Contents:
    return open_files(path.parent, [path], columns)[0]


def open_files(folder: Path, paths: Sequence[Path], columns: list[str] | None) -> list[Contents]:
    """A column is read the same way in all of them, even if only one has missing values."""
    files = list(map(_opened, paths))
    files = [file for file in files if file.bounds[-1]] or files[:1]
    partitions = _partitions(folder, files)
    present = list(dict.fromkeys(name for file in files for name in file.schema.names))
    present += [name for name in partitions if name not in present]
    own = [name for name in present if not name.startswith(_INDEX_NAMES)]
    names = base.chosen(paths[0], present, columns or own)
    pieces: list[dict[str, Piece]] = [{} for _ in files]

    def node(names: list[str], kinds: list[Any]) -> Node:
        if arrow().types.is_struct(kinds[0]) and len(fields := _field_names(kinds)) == 1:
            keys = fields.pop()
            children = [node([*names, k], [kind.field(k).type for kind in kinds]) for k in keys]
            return Branch(["dict", *keys], children)
        leaf = _common_leaf(names, kinds, files)
        for file, found in zip(files, pieces, strict=True):
            found[leaf.column] = _piece(file, names, leaf)
        return leaf

    def partition(name: str) -> Leaf:
        leaf, values = _typed(name, partitions[name])
        for file, found, value in zip(files, pieces, values, strict=True):
            bounds = base.even_bounds(int(file.bounds[-1]), _PARTITION_BLOCK_ROWS)
            found[name] = Piece(str(file.path), "decoded", bounds, partial(_constant, value))
        return leaf

    children = [
        partition(name)
        if name in partitions and name not in files[0].schema.names
        else node([name], list(_types_of(name, files)))
        for name in names
    ]
    whole = Branch(["dict", *names], children)
    return [Contents(int(f.bounds[-1]), whole, p) for f, p in zip(files, pieces, strict=True)]


def _opened(path: Path) -> RowGroups:
    try:
        return RowGroups(path)
    except (StokerError, PermissionError):
        raise
    except (OSError, ValueError, RuntimeError) as error:
        raise StokerError(f"{path} is damaged, or is not what its name says: {error}") from error


def _types_of(name: str, files: list[RowGroups]) -> Iterator[Any]:
    for file in files:
        try:
            yield file.schema.field(name).type
        except KeyError:
            raise StokerError(
                f"{file.path} has no single column {name!r}, so its rows don't fit the table. "
                "Name a folder of one table, or choose some with PackedDataset(path, columns=[...])"
            ) from None


def _field_names(kinds: list[Any]) -> set[tuple[str, ...]]:
    is_struct = arrow().types.is_struct
    return {tuple(field.name for field in kind) if is_struct(kind) else () for kind in set(kinds)}


def _common_leaf(names: list[str], kinds: list[Any], files: list[RowGroups]) -> Leaf:
    column = "/".join(names)
    by_kind = {kind: _leaf(column, kind) for kind in dict.fromkeys(kinds)}
    first = by_kind[kinds[0]]
    if first is None or None in by_kind.values() or any(file.has_nulls(names) for file in files):
        return Leaf("object", column)
    for kind, file in zip(kinds, files, strict=True):
        if by_kind[kind] != first:
            raise StokerError(
                f"the column {column!r} is {kinds[0]} in {files[0].path}, and {kind} in "
                f"{file.path}. Write all parts with one schema."
            )
    return first


def _partitions(folder: Path, files: list[RowGroups]) -> dict[str, list[str | None]]:
    """Each file's value of the columns that are kept only in folder names, such as `label=3`."""
    named = [
        {
            unquote(key): unquote(value)
            for key, _, value in (name.partition("=") for name in names if "=" in name)
        }
        for names in (file.path.parent.relative_to(folder).parts for file in files)
    ]
    return {
        key: [None if own.get(key) == _HIVE_NULL else own.get(key) for own in named]
        for key in dict.fromkeys(key for own in named for key in own)
    }


def _typed(name: str, texts: list[str | None]) -> tuple[Leaf, list[Any]]:
    """Whole numbers or else text, as pyarrow takes them, and each value as it is stored."""
    is_whole = all(text is None or re.fullmatch(r"0|-?[1-9][0-9]{0,17}", text) for text in texts)
    values: list[Any] = [int(text) if is_whole and text else text for text in texts]
    if None in values:
        return Leaf("object", name), list(map(pickle.dumps, values))
    if is_whole:
        return npy.leaf_for(name, np.dtype(np.int64), ()), values
    return Leaf("text", name), [value.encode() for value in values]


def _constant(value: int | bytes) -> Segment:
    if isinstance(value, int):
        return lambda start, stop: np.full(stop - start, value, np.int64)
    return lambda start, stop: Blobs.of([value] * (stop - start))


def _leaf(name: str, kind: Any) -> Leaf | None:
    """None for a type that has no column of numbers, text or bytes."""
    pa = arrow()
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
    while is_list(kind):
        shape.append(getattr(kind, "list_size", None))
        kind = kind.value_type
    is_number = types.is_boolean(kind) or types.is_integer(kind) or types.is_floating(kind)
    if not is_number or (None in shape and len(shape) > 1):
        return None
    return npy.leaf_for(name, np.dtype(kind.to_pandas_dtype()), tuple(shape))


def _piece(file: RowGroups, names: list[str], leaf: Leaf) -> Piece:
    def piece(bounds: np.ndarray, read: Callable[[int, int], Any], **more: Any) -> Piece:
        return Piece(str(file.path), "decoded", bounds, lambda: partial(_block, leaf, read), **more)

    def in_order() -> Piece:
        one = Pass(file, names)
        return piece(one.bounds, one.read)

    return piece(np.unique(file.bounds), partial(file.read, names), in_order=in_order)


def _block(leaf: Leaf, read: Callable[[int, int], Any], start: int, stop: int) -> Block:
    if leaf.type == "object":
        # These pickles are made here, from Arrow's values, and live only in memory.
        return Blobs.of([pickle.dumps(value) for value in read(start, stop).to_pylist()])
    return to_block(read(start, stop), leaf.spec)
