"""Rows of a pack or a file, put together again as the samples that they were."""

import pickle
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from stoker.errors import StokerError
from stoker.loader.cache import Cache
from stoker.storage.blocks import Spec
from stoker.storage.formats.base import Contents, Piece
from stoker.storage.reading.column import Column
from stoker.storage.samples import arrays, containers, images, structure
from stoker.storage.samples.frozen import from_json
from stoker.storage.samples.structure import Branch, Leaf, Node


class Table:
    def __init__(self, parts: Sequence[Contents], cache: Cache | None) -> None:
        self._parts = parts
        self._starts = np.cumsum([0, *(part.rows for part in parts)])
        self.rows = int(self._starts[-1])
        pieces: dict[Spec, list[tuple[int, Piece]]] = defaultdict(list)
        for start, part in zip(self._starts.tolist(), parts, strict=False):
            for spec in structure.specs(part.structure):
                pieces[spec].append((start, part.pieces[spec.name]))
        self.columns = {spec: Column(spec, found, cache) for spec, found in pieces.items()}
        is_uniform = parts and all(part.structure == parts[0].structure for part in parts)
        #: None if the parts differ.
        self.structure = parts[0].structure if is_uniform else None

    def sample(self, row: int) -> Any:
        node = (
            self.structure
            or self._parts[int(self._starts.searchsorted(row, "right")) - 1].structure
        )
        return self.value(node, row)

    def value(self, node: Node, row: int) -> Any:
        if isinstance(node, Branch):
            return containers.join(node.header, [self.value(child, row) for child in node.children])
        data = self.columns[node.spec].row(row)
        if node.type in structure.NUMERIC_TYPES:
            shape = [-1 if side is None else side for side in node.shape]
            if node.shape_spec:
                shape = self.columns[node.shape_spec].row(row).view(np.int64).tolist()
            return number_of(node, data.view(node.spec.dtype).reshape(shape))
        if node.type == "image":
            try:
                return images.decode(data.tobytes(), node.mode)
            except (OSError, SyntaxError) as error:
                raise StokerError(
                    f"the image in row {row} was packed from a file that can't be decoded "
                    f"({error}). `stoker check` on the source folder lists such files."
                ) from error
        return _DECODERS[node.type](data.tobytes())

    def values(self, node: Node, rows: np.ndarray) -> list[Any]:
        """The same for several rows, reading each column of a fixed size at once."""
        if isinstance(node, Branch):
            fields = [self.values(child, rows) for child in node.children]
            return [
                containers.join(node.header, children) for children in zip(*fields, strict=True)
            ]
        if not is_fixed(node):
            return [self.value(node, row) for row in rows.tolist()]
        stored = self.columns[node.spec].gather(rows)
        if node.type in ("number", "numbers"):
            return stored.tolist()
        return [number_of(node, stored[place, ...].copy()) for place in range(len(rows))]


def is_fixed(leaf: Leaf) -> bool:
    return leaf.type in structure.NUMERIC_TYPES and leaf.spec.shape is not None


def number_of(leaf: Leaf, stored: np.ndarray) -> Any:
    if leaf.type in ("number", "numbers"):
        return stored.tolist()
    value = arrays.restored(leaf.type, leaf.dtype, stored)
    return value[()] if leaf.type == "scalar" else value


# An "object" is pickled in this process from a Parquet value. No manifest can name that type.
_DECODERS: dict[str, Any] = {
    "text": bytes.decode,
    "bytes": bytes,
    "json": from_json,
    "object": pickle.loads,
}
