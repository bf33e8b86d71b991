"""Finds a table's labels: in one column, or in one column for each class."""

import re
from collections.abc import Callable

from stoker.errors import StokerError
from stoker.integrity.files.labels.columns import LABEL, Columns, cell, meaning

_YES, _NO = ("1", "true"), ("0", "false", "")
#: As pandas' `get_dummies` names its columns.
_PREFIX = re.compile(rf"^{LABEL.pattern}_", re.IGNORECASE)

#: Gives the labels in a row's cells.
Reader = Callable[[list[str]], list[str]]


def label_reader(columns: Columns, asked: str | None) -> Reader | None:
    """None for boxes of no class."""
    taken = (columns.path, columns.split)
    filled = [n for n in columns.filled if n not in taken]
    headed = [n for n in columns.headed(LABEL) if n not in (*taken, *columns.geometry)]
    if asked is None and headed and not set(headed) & set(filled):
        raise StokerError(f"the column {columns.name(headed[0])} of {columns.table} is empty")
    if not filled:
        raise StokerError(f"{columns.table} has no column of labels")
    if asked is not None:
        is_one = asked.lower() in (columns.name(n).lower() for n in filled)
        chosen = [
            columns.named(n, filled, "label") for n in ([asked] if is_one else asked.split(","))
        ]
    elif not (chosen := _chosen(columns, filled, [n for n in filled if n in headed])):
        return None
    if len(chosen) == 1:
        return lambda cells: [_plain(cell(cells, chosen[0]))]
    if other := [n for n in chosen if _flags(columns, n) is None]:
        raise StokerError(
            f"the column {columns.name(other[0])} of {columns.table} has more than 0 and 1, so it "
            "is not one class. Give --label-column one column."
        )
    names = {n: _PREFIX.sub("", columns.name(n)) for n in chosen}
    return lambda cells: [names[n] for n in chosen if _plain(cell(cells, n)).lower() in _YES]


def _chosen(columns: Columns, filled: list[int], headed: list[int]) -> list[int]:
    unfit = (*columns.row_numbers, *columns.geometry, *columns.sizes)
    fitting = headed or [n for n in filled if n not in unfit]
    if not fitting and columns.geometry and (len(columns.geometry) != 2 or columns.sizes):
        return []
    if len(fitting) == 1:
        return fitting
    dummies = [n for n in fitting if _PREFIX.match(columns.name(n))]
    flags = {n: each for n in fitting if (each := _flags(columns, n)) is not None}
    for classes in () if headed else (dummies, fitting):
        are_flags = len(classes) > 1 and flags.keys() >= set(classes)
        if are_flags and max(map(sum, zip(*(flags[n] for n in classes), strict=True))) == 1:
            return classes
    # A label's name and its number say the same. So do any two columns that never repeat a value.
    values = [list(map(meaning, columns.values(n))) for n in fitting]
    counts = {len(set(zip(*values, strict=True))), *(len(set(each)) for each in values)}
    if fitting and len(counts) == 1 and (headed or counts != {len(columns.rows)}):
        return fitting[:1]
    several = ". For a column of 0 and 1 for each class, list them with commas." * (len(flags) > 1)
    raise columns.unclear(
        [n for n in filled if n not in columns.row_numbers] or filled, "label", several
    )


def _flags(columns: Columns, column: int) -> list[bool] | None:
    """For each row, whether it is set. None unless the column has only 0 and 1."""
    values = columns.values(column)
    words = {text: _plain(text).lower() for text in set(values) - {columns.name(column)}}
    if all(word in (*_YES, *_NO) for word in words.values()):
        return [words.get(text) in _YES for text in values]
    return None


def _plain(label: str) -> str:
    """pandas writes whole numbers as `3.0` in a column that has gaps."""
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", label)
