"""One cell of a pandas table for each sample: `df.iloc[i, 0]`, `df.iloc[i]["path"]` and so on."""

import sys
from dataclasses import dataclass
from typing import Any

import numpy as np

from stoker.loader.plan import NotKnown
from stoker.loader.rows.columns import Column, Index, as_index, objects, varies, within
from stoker.loader.rows.state import MISSING, of_class


@dataclass(frozen=True)
class Indexer:
    table: Any
    by_label: bool


@dataclass(frozen=True)
class Row:
    frame: Any
    at: Index


def is_pandas(value: Any) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and type(value) in (pandas.DataFrame, pandas.Series, Indexer, Row)


def attribute(owner: Any, name: str) -> Any:
    if type(owner) not in (Indexer, Row):
        if name in ("iloc", "iat", "loc", "at"):
            return Indexer(owner, by_label=name in ("loc", "at"))
        if name == "shape":
            return owner.shape
    frame = owner.frame if type(owner) is Row else owner
    # A column's name is looked up only after everything that pandas defines.
    defined = of_class(sys.modules["pandas"].Series if type(owner) is Row else type(owner), name)
    if defined is MISSING and name in getattr(frame, "columns", ()) and name not in vars(frame):
        return subscript(owner, name)
    raise NotKnown(f"it uses .{name} of a pandas table")


def subscript(owner: Any, key: Any) -> Any:
    if type(owner) is Row and type(key) is str:
        example = owner.frame.iloc[int(owner.at.example)][key]
        return _cells(owner.frame, lambda: owner.frame[key], owner.at, example)
    if type(owner) is Indexer:
        return _located(owner.table, owner.by_label, key)
    if type(owner) is not Row and owner.ndim == 1:
        return _located(owner, True, key)
    if type(owner) is not Row and type(key) is str:
        return owner[key]
    raise NotKnown("it indexes a pandas table in a way that stoker doesn't know")


def _located(table: Any, by_label: bool, key: Any) -> Any:
    row, name = key if type(key) is tuple and len(key) == 2 else (key, None)
    if not varies(row) or (name is not None and type(name) is not (str if by_label else int)):
        raise NotKnown("it takes more than one cell of a pandas table at a time")
    at, pandas = as_index(row), sys.modules["pandas"]
    if by_label and not (type(table.index) is pandas.RangeIndex and _counts_rows(table.index)):
        raise NotKnown("it looks up rows by label, and the labels are not 0, 1, 2, ...")
    located = table.loc if by_label else table.iloc
    example = located[at.example] if name is None else located[at.example, name]
    if table.ndim == 1:
        return _cells(table, lambda: table, at, example)
    if name is None:
        return Row(table, at)
    return _cells(table, lambda: located[:, name], at, example)


def _counts_rows(index: Any) -> bool:
    return bool(index.start == 0 and index.step == 1)


def _cells(table: Any, series: Any, at: Index, example: Any) -> Column:
    """The column is looked up for each batch, so that it follows edits to the table."""
    labels = table.index

    def read(rows: Any) -> list[Any]:
        if table.index is not labels:
            raise NotKnown("the table's rows have changed")
        return list(np.asarray(series().array.take(within(at.read(rows), len(table)))))

    # A row of a table with several dtypes may hold a cell as another type than its column does.
    if type(read(np.zeros(1, np.int64))[0]) is not type(example):
        raise NotKnown("a row of the pandas table changes the type of its cells")
    return objects((at,), example, read)
