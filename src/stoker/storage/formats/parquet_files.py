"""Users' own Parquet files: one, or the parts of one table."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from stoker.errors import StokerError
from stoker.storage import sizes
from stoker.storage.blocks import Block, Segment
from stoker.storage.formats import base, huggingface, npy, objects, parquet_partitions
from stoker.storage.formats.base import ColumnPiece, Opened, PartContents
from stoker.storage.formats.huggingface import Feature
from stoker.storage.formats.parquet_columns import (
    RowGroups,
    SequentialReader,
    arrow,
    is_list,
    to_block,
)
from stoker.storage.manifest import DatasetAttributes
from stoker.storage.samples import images
from stoker.storage.samples.structure import Branch, Leaf, Node

_PEEKED_ROWS = 16
#: pandas and Dask store the index of a frame, which is none of its columns.
_INDEX_NAMES = ("__index_level_", "__null_dask_index__")


def open_files(folder: Path, paths: Sequence[Path], columns: list[str] | None) -> Opened:
    """A column is read the same way in all of them, even if only one has missing values."""
    files = list(map(_opened, paths))
    files = [file for file in files if file.bounds[-1]] or files[:1]
    partitions = parquet_partitions.found_in(folder, files)
    present = list(dict.fromkeys(name for file in files for name in file.schema.names))
    present += [name for name in partitions if name not in present]
    own = [name for name in present if not name.startswith(_INDEX_NAMES)]
    names = base.chosen(paths[0], present, columns or own)
    features, attributes = _features(files, names)
    pieces: list[dict[str, ColumnPiece]] = [{} for _ in files]

    def node(names: list[str], kinds: list[Any], feature: Feature) -> Node:
        if not feature and _holds_image_files(files[0], names, kinds[0]):
            feature = huggingface.IMAGE
        if not huggingface.is_image(feature) and (keys := _keys_of(names, kinds, files)):
            children = [
                node(
                    [*names, k],
                    [kind.field(k).type for kind in kinds],
                    huggingface.child(feature, k),
                )
                for k in keys
            ]
            return Branch(["dict", *keys], children)
        column = "/".join(name.replace("/", "//") for name in names)
        if huggingface.has_images(feature):
            leaf = objects.leaf(column, has_images=True)
        else:
            leaf = _common_leaf(column, names, kinds, files)
        is_long = leaf.type == "array" and (
            sum(file.count_values(names) for file in files) >= sizes.LONG_LIST_COLUMN
        )
        for file, found in zip(files, pieces, strict=True):
            piece = _piece(file, names, leaf, feature)
            if is_long:
                piece = replace(piece, open=partial(_list_reader, file, names, leaf))
            found[leaf.column] = piece
        return leaf

    def partition(name: str) -> Leaf:
        leaf, values = parquet_partitions.typed(name, partitions[name])
        for file, found, value in zip(files, pieces, values, strict=True):
            found[name] = parquet_partitions.piece(file, value)
        return leaf

    children = [
        partition(name)
        if name in partitions and name not in files[0].schema.names
        else node([name], list(_types_of(name, files)), huggingface.child(features, name))
        for name in names
    ]
    whole = Branch(["dict", *names], children)
    parts = [PartContents(int(f.bounds[-1]), whole, p) for f, p in zip(files, pieces, strict=True)]
    return parts, attributes | {"unread": [] if columns else [n for n in present if n not in own]}


def _opened(path: Path) -> RowGroups:
    with base.reading(path):
        return RowGroups(path)


def _features(files: list[RowGroups], names: list[str]) -> tuple[Feature, DatasetAttributes]:
    """Hugging Face's description of these columns, and the class names in it."""
    described = [(f, own) for f in files if (own := huggingface.features_in(f.schema))]
    found = [huggingface.class_attributes({n: own.get(n) for n in names}) for _, own in described]
    for (file, _), attributes in zip(described, found, strict=True):
        if attributes != found[0]:
            raise StokerError(
                f"{described[0][0].path} and {file.path} name their classes differently, so one "
                "label means two things. Name a folder of one table."
            )
    return (described[0][1], found[0]) if described else ({}, {})


def _holds_image_files(file: RowGroups, names: list[str], kind: Any) -> bool:
    """An Image column keeps its layout, but not its description, when another tool rewrites it."""
    if _field_names([kind]) != {("bytes", "path")} or not file.bounds[-1]:
        return False
    values = next(file.slices([*names, "bytes"], file.group_of(0), _PEEKED_ROWS)).to_pylist()
    return any(isinstance(value, bytes) and images.is_file(value) for value in values)


def _keys_of(names: list[str], kinds: list[Any], files: list[RowGroups]) -> tuple[str, ...]:
    """The fields of a struct that can be read a field at a time, because it is never null."""
    keys, *others = _field_names(kinds)
    return () if others or not keys or any(f.has_nulls(names, True) for f in files) else keys


def _types_of(name: str, files: list[RowGroups]) -> Iterator[Any]:
    for file in files:
        try:
            yield file.schema.field(name).type
        except KeyError:
            raise StokerError(
                f"{file.path} has no single column {name!r}, so its rows don't fit the table. "
                f"Name a folder of one table, or choose some with {base.COLUMNS}"
            ) from None


def _field_names(kinds: list[Any]) -> set[tuple[str, ...]]:
    is_struct = arrow().types.is_struct
    return {tuple(field.name for field in kind) if is_struct(kind) else () for kind in set(kinds)}


def _common_leaf(column: str, names: list[str], kinds: list[Any], files: list[RowGroups]) -> Leaf:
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


def _leaf(name: str, kind: Any) -> Leaf | None:
    """None for a type that has no column of numbers, text or bytes."""
    pa = arrow()
    types = pa.types
    if isinstance(kind, pa.FixedShapeTensorType) and _is_in_order(kind.permutation or []):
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


def _is_in_order(axes: list[int]) -> bool:
    return axes == sorted(axes)


def _piece(file: RowGroups, names: list[str], leaf: Leaf, feature: Feature) -> ColumnPiece:
    def block(read: Callable[[int, int], Any], start: int, stop: int) -> Block:
        if leaf.type != "object":
            return to_block(read(start, stop), leaf.spec)
        values = read(start, stop).to_pylist()
        if leaf.may_hold_images:
            values = huggingface.with_images(values, feature, file.path)
        return objects.block(values)

    def piece(bounds: np.ndarray, read: Callable[[int, int], Any], **more: Any) -> ColumnPiece:
        return ColumnPiece(str(file.path), "decoded", bounds, lambda: partial(block, read), **more)

    def in_order() -> ColumnPiece:
        one = SequentialReader(file, names)
        return piece(one.bounds, one.read)

    return piece(np.unique(file.bounds), partial(file.read, names), in_order=in_order)


def _list_reader(file: RowGroups, names: list[str], leaf: Leaf) -> Segment:
    from stoker.storage.formats.parquet_lists import ListReader  # It imports LLVM.

    return ListReader(file, names, leaf.spec)
