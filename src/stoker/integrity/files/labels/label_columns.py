"""Finds a table's labels: in one column, or in one column for each class."""

import re
from collections.abc import Callable
from functools import lru_cache

from stoker.errors import StokerError
from stoker.integrity.files.labels.columns import LABEL, TableColumns, cell, meaning
from stoker.integrity.files.labels.spaced import NUMBER
from stoker.integrity.files.labels.table import whole_number

_BLANK = ("", "na", "n/a", "nan")
#: As pandas' `get_dummies` names its columns.
_PREFIX = re.compile(rf"^{LABEL.pattern}_", re.IGNORECASE)

#: Gives the labels in a row's cells.
LabelReader = Callable[[list[str]], list[str]]


def label_reader(columns: TableColumns, asked: str | None) -> LabelReader | None:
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
        return lambda cells: [whole_number(cell(cells, chosen[0]))]
    if other := [n for n in chosen if _flags(columns, n) is None]:
        raise StokerError(
            f"the column {columns.name(other[0])} of {columns.table} has more than 0 and 1, so it "
            "is not one class. Give --label-column one column."
        )
    names = {n: _PREFIX.sub("", columns.name(n)) for n in chosen}

    def classes(cells: list[str]) -> list[str]:
        flags = {name: _flag(cell(cells, n)) for n, name in names.items()}
        return [] if None in flags.values() else [name for name in flags if flags[name]]

    return classes


def _chosen(columns: TableColumns, filled: list[int], headed: list[int]) -> list[int]:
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


def _flags(columns: TableColumns, column: int) -> list[bool] | None:
    """For each row, whether it is set. None unless each image has 0 or 1 there."""
    flags = []
    for _, cells in columns.rows:
        flag = _flag(cell(cells, column))
        if flag is not False and not columns.files.find(cell(cells, columns.path)):
            flag = False  # A row of totals, or the header again.
        if flag is None:
            return None
        flags.append(flag)
    return flags


@lru_cache(1024)
def _flag(text: str) -> bool | None:
    if NUMBER.fullmatch(word := meaning(text)):
        return {0.0: False, 1.0: True}.get(float(word.replace(",", ".")))
    return {"true": True, "false": False}.get(word, False if word in _BLANK else None)
