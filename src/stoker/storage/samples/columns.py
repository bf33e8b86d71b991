"""Turns frozen samples into columns.

Each shard finds its own structure from all of its samples, so no late sample can break it. What
fits no column type, such as a value that is sometimes None, becomes a column of JSON.
"""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from stoker.errors import StokerError
from stoker.storage import sizes
from stoker.storage.blocks import Block, ColumnSpec, RaggedRows, raw
from stoker.storage.samples import arrays, containers, images
from stoker.storage.samples.arrays import FrozenArray
from stoker.storage.samples.frozen import FrozenContainer, from_json, to_json
from stoker.storage.samples.images import EncodedImage
from stoker.storage.samples.structure import Branch, Leaf, Node

_LONGEST_NAME = 80
_SURROGATE = re.compile("[\ud800-\udfff]")

#: One field of several samples: its frozen values, all of them stacked along a first axis, or a
#: container of such fields.
Values = Sequence[Any] | FrozenArray | FrozenContainer


def to_columns(samples: Values, like: Node | None = None) -> tuple[Node, dict[ColumnSpec, Block]]:
    """What varies in `like` varies in the result too, which keeps a pack's shards alike."""
    builder = _Builder()
    return builder.node(samples, "", like), builder.columns


class _Builder:
    def __init__(self) -> None:
        self.columns: dict[ColumnSpec, Block] = {}
        self.names: set[str] = set()

    def node(self, values: Values, path: str, like: Node | None) -> Node:
        if isinstance(values, FrozenContainer):
            return self._branch(values, path, like)
        if isinstance(values, FrozenArray):
            stacked = Leaf(values.type, self._name(path), values.dtype, values.stored.shape[1:])
            self.columns[stacked.spec] = values.stored
            return stacked
        leaf = like if isinstance(like, Leaf) else None
        typed = None if leaf and leaf.type == "json" else self._typed(values, path, like, leaf)
        return typed or self._blobs("json", path, [to_json(value) for value in values])

    def _typed(
        self, values: Sequence[Any], path: str, like: Node | None, leaf: Leaf | None
    ) -> Node | None:
        kinds = set(map(type, values))
        if kinds == {FrozenContainer}:
            return self._number_lists(values, path, leaf) or self._boxes(values, path, like)
        if kinds == {FrozenArray} and len({(v.type, v.dtype, v.stored.ndim) for v in values}) == 1:
            first = values[0]
            return self._arrays(first.type, first.dtype, [v.stored for v in values], path, leaf)
        if EncodedImage in kinds:
            return self._images(values, path, leaf)
        if kinds == {bytes}:
            return self._blobs("bytes", path, values)
        if kinds == {str} and not any(map(_SURROGATE.search, values)):
            return self._blobs("text", path, [value.encode() for value in values])
        if (numbers := arrays.from_list(values)) is not None:
            return self.node(FrozenArray("number", numbers.dtype.name, numbers), path, None)
        return None

    def _boxes(
        self, boxes: Sequence[FrozenContainer], path: str, like: Node | None
    ) -> Branch | None:
        header, count = boxes[0].header, len(boxes[0].children)
        if any(box.header != header or len(box.children) != count for box in boxes):
            return None
        if count == 0 or (count > sizes.MAX_POSITIONS and header[0] in ("list", "tuple")):
            return None
        fields = list(zip(*(box.children for box in boxes), strict=True))
        return self._branch(FrozenContainer(header, fields), path, like)

    def _branch(self, fields: FrozenContainer, path: str, like: Node | None) -> Branch:
        header, count = fields.header, len(fields.children)
        likes: Sequence[Node | None] = [None] * count
        if isinstance(like, Branch) and (like.header, len(like.children)) == (header, count):
            likes = like.children
        children = [
            self.node(fields.children[at], f"{path}_{key}", likes[at])
            for at, key in enumerate(containers.keys_of(header, count))
        ]
        return Branch(header, children)

    def _number_lists(
        self, boxes: Sequence[FrozenContainer], path: str, like: Leaf | None
    ) -> Leaf | None:
        if any(box.header != ["list"] for box in boxes):
            return None
        filled: list[Any] = [arrays.from_list(box.children) for box in boxes if len(box.children)]
        dtypes = {None if row is None else row.dtype.name for row in filled}
        if len(dtypes) != 1 or (dtype := dtypes.pop()) is None:
            return None
        remaining, empty = iter(filled), np.empty(0, dtype)
        rows = [next(remaining) if len(box.children) else empty for box in boxes]
        return self._arrays("numbers", dtype, rows, path, like)

    def _arrays(
        self, kind: str, dtype: str, rows: list[np.ndarray], path: str, like: Leaf | None
    ) -> Leaf:
        shapes: set[tuple[int | None, ...]] = {row.shape for row in rows}
        if like and len(like.shape) == rows[0].ndim:
            shapes.add(like.shape)
        # An empty side counts as varying, because HDF5 and Parquet hold no rows of no bytes.
        shape = tuple(
            sides[0] or None if len(set(sides)) == 1 else None
            for sides in zip(*shapes, strict=True)
        )
        leaf = Leaf(kind, self._name(path), dtype, shape)
        ragged = leaf.spec.shape is None
        self.columns[leaf.spec] = (
            RaggedRows.of([raw(row) for row in rows]) if ragged else np.array(rows)
        )
        if leaf.shape_spec:
            self.columns[leaf.shape_spec] = np.array([row.shape for row in rows], np.int64)
        return leaf

    def _images(self, values: Sequence[Any], path: str, like: Leaf | None) -> Leaf | None:
        files = [file for value in values if (file := _as_file(value))]
        modes = {file.mode for file in files}
        converted = any(file.converted for file in files)
        if len(files) < len(values) or (converted and len(modes) > 1):
            return None
        suffix = (like and like.suffix) or files[0].suffix
        mode = modes.pop() if len(modes) == 1 and (converted or (like and like.mode)) else None
        return self._blobs("image", path, [file.data for file in files], mode=mode, suffix=suffix)

    def _blobs(self, kind: str, path: str, rows: Sequence[bytes], **fields: Any) -> Leaf:
        leaf = Leaf(kind, self._name(path), **fields)
        self.columns[leaf.spec] = RaggedRows.of(rows)
        return leaf

    def _name(self, path: str) -> str:
        """Safe in a file name on any system, and with no "-", which marks auxiliary columns."""
        if len(self.names) >= sizes.MAX_COLUMNS:
            raise StokerError(
                f"a sample has more than {sizes.MAX_COLUMNS:,} fields, which is too many columns "
                "for a pack. Put them together in arrays"
            )
        name = re.sub("[^A-Za-z0-9]", "_", path).strip("_")[:_LONGEST_NAME] or "data"
        while name.lower() in self.names:
            name += f"_{len(self.names)}"
        self.names.add(name.lower())
        return name


def _as_file(value: Any) -> EncodedImage | None:
    """Among encoded images, one that came from no file becomes a PNG, which loses nothing."""
    match value:
        case EncodedImage():
            return value
        case FrozenContainer(["pillow", mode]) if mode in images.PNG_MODES:
            return images.encode(from_json(to_json(value)))
    return None
