"""Columns of users' files that hold Python values.

A value is pickled here, after it is read, so that it can be cached as bytes. The pickles live only
in memory: no file's bytes are ever unpickled.
"""

import pickle
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from stoker.storage.blocks import RaggedRows
from stoker.storage.formats import base
from stoker.storage.formats.base import Access, ColumnPiece
from stoker.storage.samples.structure import Leaf


@dataclass(frozen=True)
class DeferredCall:
    """Comes out of a row as `function(*arguments)`, so that an image is cached as its file."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]

    def __reduce__(self) -> tuple[Any, ...]:
        return self.function, self.arguments


def leaf(name: str, has_images: bool = False) -> Leaf:
    return Leaf("object", name, suffix="img" if has_images else None)


def block(values: Iterable[Any]) -> RaggedRows:
    return RaggedRows.of([pickle.dumps(value) for value in values])


def piece(
    where: str, rows: int, value: Callable[[int], Any], access: Access = "decoded"
) -> ColumnPiece:
    """A column that is read a row at a time."""

    def segment(start: int, stop: int) -> RaggedRows:
        return block(map(value, range(start, stop)))

    return ColumnPiece(where, access, base.even_bounds(rows, 1), lambda: segment)
