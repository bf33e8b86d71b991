"""What every reader of tables gives: a file's rows, some thousands at a time, by the column."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from stoker.integrity.log import Fault

BATCH_ROWS, BATCH_BYTES = 20_000, 2**25
#: A list of plain values, or an array with a row for each.
Column = list[Any] | np.ndarray

BROKEN_ROW = Fault(
    "unreadable", "error", "row", "that can't be read", "Correct those lines, or remove them."
)


class Batch(NamedTuple):
    #: For each row, its line in a text file. Otherwise, its index in the file.
    places: Sequence[int]
    columns: dict[str, Column]
    #: The lines that are no rows, and why not.
    broken: Sequence[tuple[int, str]] = ()


@dataclass
class Part:
    """One file of a split."""

    path: str
    split: str
    batches: Callable[[], Iterator[Batch]]
    #: Whether its rows are named by their lines, and not by their indices in the split.
    has_lines: bool = False
    #: The names of the classes, by column.
    class_names: dict[str, list[str]] = field(default_factory=dict)
    #: The columns of images and of recordings. Each gives a row's bytes or path.
    images: dict[str, Any] = field(default_factory=dict)
    recordings: dict[str, Any] = field(default_factory=dict)
    #: The columns that `batches` leaves out.
    unread: list[str] = field(default_factory=list)
