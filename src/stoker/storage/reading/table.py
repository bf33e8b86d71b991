"""Rows of a pack or a file, put together again as the samples that they were."""

import pickle
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from stoker.cache.client import Cache
from stoker.storage.blocks import ColumnSpec
from stoker.storage.formats.base import ColumnPiece, PartContents
from stoker.storage.reading.column import ColumnReader
from stoker.storage.samples import arrays, containers, images, structure
from stoker.storage.samples.frozen import from_json
from stoker.storage.samples.structure import Branch, Leaf, Node


class SampleTable:
    def __init__(self, parts: Sequence[PartContents], cache: Cache | None, in_order: bool) -> None:
        self._parts = parts
        self._starts = np.cumsum([0, *(part.rows for part in parts)])
        self.rows = int(self._starts[-1])
        pieces: dict[ColumnSpec, list[tuple[int, ColumnPiece]]] = defaultdict(list)
        for start, part in zip(self._starts.tolist(), parts, strict=False):
            for spec in structure.specs(part.structure):
                piece = part.pieces[spec.name]
                pieces[spec].append(
                    (start, piece.in_order() if in_order and piece.in_order else piece)
                )
        self.columns = {spec: ColumnReader(spec, found, cache) for spec, found in pieces.items()}
        is_uniform = parts and all(part.structure == parts[0].structure for part in parts)
        #: None if the parts differ.
        self.structure = parts[0].structure if is_uniform else None

    def sample(self, row: int) -> Any:
        node = (
            self.structure
            or self._parts[int(self._starts.searchsorted(row, "right")) - 1].structure
        )
        return self.values(node, np.array([row]))[0]

    def values(self, node: Node, rows: np.ndarray) -> list[Any]:
        """One field of several rows, reading each column at once."""
        if isinstance(node, Branch):
            fields = [self.values(child, rows) for child in node.children]
            by_row = zip(*fields, strict=True) if fields else [()] * len(rows)
            return [containers.join(node.header, children) for children in by_row]
        column = self.columns[node.spec]
        if is_fixed(node):
            stored = column.gather(rows)
            if node.type in ("number", "numbers"):
                return stored.tolist()
            if len(rows) == 1:
                return [number_of(node, stored[0, ...])]
            return [number_of(node, stored[place, ...].copy()) for place in range(len(rows))]
        if node.type in structure.NUMERIC_TYPES:
            return self._ragged(node, rows)
        if node.type == "image":
            return list(map(partial(_image, node.mode), column.rows(rows), rows.tolist()))
        return list(map(_DECODERS[node.type], column.rows(rows)))

    def _ragged(self, leaf: Leaf, rows: np.ndarray) -> list[Any]:
        shapes = [[-1]] * len(rows)
        if leaf.shape_spec:
            shapes = self.columns[leaf.shape_spec].gather(rows).tolist()
        return [
            number_of(leaf, np.frombuffer(data, leaf.spec.dtype).reshape(shape))
            for data, shape in zip(self.columns[leaf.spec].rows(rows), shapes, strict=True)
        ]


def _image(mode: str | None, data: bytearray, row: int) -> Any:
    return images.decode_stored(bytes(data), mode, f"the image in row {row}")


def is_fixed(leaf: Leaf) -> bool:
    return leaf.type in structure.NUMERIC_TYPES and leaf.spec.shape is not None


def number_of(leaf: Leaf, stored: np.ndarray) -> Any:
    if leaf.type in ("number", "numbers"):
        return stored.tolist()
    value = arrays.restored(leaf.type, leaf.dtype, stored)
    return value[()] if leaf.type == "scalar" else value


# An "object" is pickled in this process from a value that was read. No manifest can name that type.
_DECODERS: dict[str, Any] = {
    "text": bytearray.decode,
    "bytes": bytes,
    "json": from_json,
    "object": pickle.loads,
}
