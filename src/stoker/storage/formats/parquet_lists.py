"""Reads a Parquet column of lists of numbers, such as embeddings or tokens, from its pages.

Each number has two levels, which say where lists start and what is missing. pyarrow spends most of
its time on them, one by one, and this takes them a run at a time. It leaves to pyarrow any row
group with a missing value or an empty list, and any that is damaged.
"""

from math import prod
from typing import Any

import numpy as np

from stoker import spot_checks
from stoker.fallback import Fallback, Tally
from stoker.storage.blocks import Block, ColumnSpec, RaggedRows, checksum
from stoker.storage.formats import parquet_pages
from stoker.storage.formats.parquet_columns import RowGroups, arrow, to_block
from stoker.storage.formats.parquet_pages import Page
from stoker.storage.formats.parquet_runs import expand
from stoker.transforms.kernels.native import OBSTACLE

_PATH, _CHECKED_ROWS = "parquet lists", 64
#: Which repetition levels start a list.
_STARTS = np.array([True, False])
#: The kinds of number that each physical type may hold, and its size.
_PHYSICAL = {"INT32": ("iu", 4), "INT64": ("iu", 8), "FLOAT": ("f", 4), "DOUBLE": ("f", 8)}


class ListReader:
    def __init__(self, file: RowGroups, names: list[str], spec: ColumnSpec) -> None:
        self._file, self._names, self._spec = file, names, spec
        (self._leaf,) = file.leaves_under(names)
        column = file.metadata.schema.column(self._leaf)
        self._present, is_flat = column.max_definition_level, column.max_repetition_level == 1
        kinds, self._size = _PHYSICAL.get(column.physical_type, ("", 0))
        if spec.dtype == np.float16:
            kinds, self._size = "f", column.length
        fits = self._size == spec.dtype.itemsize or (kinds == "iu" and self._size == 4)
        self._is_known = is_flat and spec.dtype.kind in kinds and fits and not OBSTACLE

    def __call__(self, start: int, stop: int) -> Block:
        """Rows of one row group."""
        group = self._file.group_of(start)
        if (block := self._checked(group)) is None:
            return to_block(self._file.read(self._names, start, stop), self._spec)
        first = self._file.bounds.item(group)
        return block[start - first : stop - first]

    def _checked(self, group: int) -> Block | None:
        chunk, rows = self._file.groups[group].column(self._leaf), self._file.groups[group].num_rows
        if not self._is_known or chunk.file_path or chunk.compression not in parquet_pages.CODECS:
            return None
        try:
            is_due = spot_checks.is_due(_PATH, _CHECKED_ROWS)
            block = self._decoded(chunk, rows)
        except (Fallback, LookupError, OSError, RuntimeError, TypeError, ValueError):
            spot_checks.try_again(_PATH)
            return None
        if is_due:
            theirs = to_block(
                next(self._file.slices(self._names, group, _CHECKED_ROWS)), self._spec
            )
            if checksum(theirs) != checksum(block[: len(theirs)]):
                where = f"row group {group} of {self._file.path}"
                spot_checks.turn_off(_PATH, "reading lists", "pyarrow", where, Tally())
                return None
        return block

    def _decoded(self, chunk: Any, rows: int) -> Block:
        """Numbers are copied as integers of their size, which narrows those that were widened."""
        shape, size = self._spec.shape, self._spec.dtype.itemsize
        # pyarrow's allocator keeps freed memory, and fresh pages cost more than decoding.
        numbers = np.frombuffer(arrow().allocate_buffer(chunk.num_values * size), f"i{size}")
        starts, at = [], 0
        for page in parquet_pages.pages_of(self._file.bytes, chunk):
            if not page.count:
                continue
            if not 0 < page.count <= len(numbers) - at or not self._is_complete(page):
                raise ValueError("a value is missing")
            self._fill(numbers[at : at + page.count], page)
            starts.append(at + np.flatnonzero(_levels(page.repetitions, _STARTS, page.count)))
            at += page.count
        offsets = np.concatenate([*starts, [at]])
        if at != len(numbers) or len(offsets) != rows + 1 or offsets[0]:
            raise ValueError("a list is missing")
        if shape is None:
            return RaggedRows(offsets * size, numbers.view(np.uint8))
        if (np.diff(offsets) != prod(shape)).any():
            raise ValueError("lists differ in length")
        return numbers.view(self._spec.dtype).reshape(rows, *shape)

    def _is_complete(self, page: Page) -> bool:
        """Most writers say so in one run."""
        header, at = parquet_pages.varint(page.definitions.data, 0)
        if header == 2 * page.count:
            return page.definitions.item(at) == self._present
        meanings = np.arange(self._present + 1) == self._present
        return bool(_levels(page.definitions, meanings, page.count).all())

    def _fill(self, target: np.ndarray, page: Page) -> None:
        stored = np.dtype(f"<i{self._size}")
        if page.encoding == parquet_pages.PLAIN:
            target[:] = np.frombuffer(page.values, stored, page.count)
        elif page.encoding in parquet_pages.INDEXED and page.dictionary is not None:
            entries = np.frombuffer(page.dictionary, stored)
            expand(page.values[1:], page.values.item(0), entries, target)
        else:
            raise ValueError("the values have another encoding")


def _levels(runs: np.ndarray, meanings: np.ndarray, count: int) -> np.ndarray:
    """What each level means, for levels from 0 up."""
    found = np.empty(count, bool)
    expand(runs, (len(meanings) - 1).bit_length(), meanings, found)
    return found
