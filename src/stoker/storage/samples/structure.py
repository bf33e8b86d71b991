"""The structure of a sample: a tree whose leaves are columns."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, cast

import numpy as np

from stoker.storage.blocks import ColumnSpec
from stoker.storage.manifest import SavedNode
from stoker.storage.samples import arrays, containers

#: "number" is a Python bool, int or float, and "numbers" is a list of them.
NUMERIC_TYPES = ("tensor", "array", "scalar", "number", "numbers")
_CONTENTS = {"text": "txt", "bytes": "bin", "json": "json", "image": "img"}


@dataclass(frozen=True)
class Leaf:
    #: A numeric type, "text", "bytes", "image" or "json". In users' own files, also "object".
    type: str
    column: str
    dtype: str = "uint8"
    #: As stored, with None for a side that varies.
    shape: tuple[int | None, ...] = (None,)
    #: For an image: the mode that it is converted to, and the suffix of its files.
    mode: str | None = None
    suffix: str | None = None

    @property
    def may_hold_images(self) -> bool:
        """An "object" that does has a suffix."""
        return self.type in ("image", "json") or self.suffix is not None

    @cached_property
    def spec(self) -> ColumnSpec:
        shape: Any = None if None in self.shape else self.shape
        content = self.suffix or _CONTENTS.get(self.type, "npy")
        return ColumnSpec(self.column, arrays.stored_dtype(self.dtype), shape, content)

    @cached_property
    def shape_spec(self) -> ColumnSpec | None:
        """The column with each row's shape, where its size does not tell."""
        if None in self.shape and len(self.shape) > 1:
            return ColumnSpec(f"{self.column}-shape", np.dtype(np.int64), (len(self.shape),))
        return None


@dataclass(frozen=True)
class Branch:
    header: containers.Header
    children: list["Node"]

    @property
    def keys(self) -> list[str | int]:
        return list(containers.keys_of(self.header, len(self.children)))


Node = Leaf | Branch


def leaves(node: Node) -> Iterator[Leaf]:
    if isinstance(node, Leaf):
        yield node
    else:
        for child in node.children:
            yield from leaves(child)


def specs(node: Node) -> list[ColumnSpec]:
    return [spec for leaf in leaves(node) for spec in (leaf.spec, leaf.shape_spec) if spec]


def is_image(node: Node) -> bool:
    return node.type == "image" if isinstance(node, Leaf) else node.header[0] == "pillow"


def to_plain(node: Node) -> SavedNode:
    if isinstance(node, Branch):
        return {"container": node.header, "items": [to_plain(child) for child in node.children]}
    fields = {key: value for key, value in asdict(node).items() if value is not None}
    return cast(SavedNode, fields | {"shape": list(node.shape)})


def from_plain(fields: SavedNode) -> Node:
    if "container" in fields:
        return Branch(list(fields["container"]), [from_plain(item) for item in fields["items"]])
    # Above all not "object", whose rows are unpickled.
    if fields["type"] not in (*NUMERIC_TYPES, *_CONTENTS):
        raise ValueError(f"unknown type {fields['type']!r}")
    leaf = Leaf(**cast(Any, fields) | {"shape": tuple(fields["shape"])})
    if not (leaf.column + (leaf.suffix or "")).replace("-", "_").replace("_", "a").isalnum():
        raise ValueError(f"bad column name {leaf.column!r}")
    return leaf
