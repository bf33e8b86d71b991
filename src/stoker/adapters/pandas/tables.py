"""Cells or a row of a pandas table for each sample: `df.iloc[i, 0]`, `df.iloc[i][names].values`."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from stoker.columns import arrays
from stoker.columns.guards import MISSING, Guards, of_class
from stoker.columns.operations import is_plain
from stoker.columns.values import SCALARS, Column, Dense, Index, as_index, objects, varies, within
from stoker.fallback import Fallback, NotKnown, need
from stoker.reading import Rows

#: More columns than this are cut out together, not one by one.
FEW_COLUMNS = 4
#: pandas takes about as long for a batch's rows together as for this many alone.
WORTH_ROWS = 8


@dataclass(frozen=True)
class Indexer:
    #: A DataFrame, a Series, a `Selected` or a `Row`.
    table: Any
    by_label: bool


@dataclass(frozen=True)
class Selected:
    """`frame[name]`. pandas gives a copy that later edits don't reach, so it is taken anew."""

    frame: Any
    name: Any

    def series(self) -> Any:
        return self.frame[self.name]


@dataclass(frozen=True)
class Row:
    """Each sample's row of a frame, or some of its cells."""

    frame: Any
    at: Index
    example: Any
    #: A Series with the same labels, which holds the cells' positions in the frame.
    places: Any
    #: The dtype before any cast. pandas gives a row the one that all its cells fit in.
    dtype: Any

    def picked(self, pick: Callable[[Any], Any]) -> Any:
        example, places = pick(self.example), pick(self.places)
        if type(places) is type(self.places):
            return replace(self, example=example, places=places)
        if self.example.dtype == object:
            return _cells(self.frame, lambda: self.frame.iloc[:, places], self.at, example)
        cell = replace(self, places=np.array([places]))._dense(np.array([example]))
        return arrays.sliced(cell, (0,))

    def values(self) -> Dense:
        return self._dense(self.example.to_numpy())

    def _dense(self, example: Any) -> Dense:
        frame, places, dtype = self.frame, np.asarray(self.places), self.dtype
        dtypes = frame.dtypes.to_numpy()
        # A missing category turns its row's integers into floats.
        differs = dtype != np.dtype(object) and any(each.name == "category" for each in dtypes)
        if differs or not all(map(_is_numpys, (dtype, example.dtype, *dtypes[places]))):
            raise NotKnown("it takes a row from a pandas table whose dtypes are not NumPy's")
        rows_of, span = _rows_in(frame, self.at), slice(places.min(), places.max() + 1)
        by_span = len(places) > FEW_COLUMNS and all(map(_is_numpys, dtypes[span]))

        def read(rows: Rows) -> Any:
            if len(rows) < WORTH_ROWS:
                raise Fallback("so few rows are quicker to take one by one")
            if by_span:
                taken = frame.iloc[:, span].take(rows_of(rows))
                cells = taken.to_numpy(dtype)[:, places - span.start]
            else:
                at = rows_of(rows)
                columns = [frame.iloc[:, place].to_numpy()[at] for place in places.tolist()]
                cells = np.stack([column.astype(dtype) for column in columns], 1)
            return cells.astype(example.dtype, order="C")

        return Dense((self.at,), example, read)


def _is_numpys(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in "biufO"


def _rows_in(table: Any, at: Index) -> Callable[[Rows], Rows]:
    return lambda rows: within(at.read(rows), len(table))


@dataclass(frozen=True)
class RowMethod:
    row: Row
    name: str

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        row, name = self.row, self.name
        if not all(map(_is_labels, (*arguments, *keywords.values()))) or "inplace" in keywords:
            raise NotKnown(f"it gives .{name}() of a pandas row what stoker doesn't know")
        if name == "drop":
            return row.picked(lambda series: series.drop(*arguments, **keywords))
        if len(arguments) + len(keywords) > 1 or not keywords.keys() <= {"dtype"}:
            raise NotKnown(f"it gives .{name}() of a pandas row more than a dtype")
        made = getattr(row.example, name)(*arguments, **keywords)
        # pandas refuses to cast NaN to an integer, where NumPy would not.
        is_safe = made.dtype.kind == "f" or made.dtype == row.dtype or row.dtype.kind in "biu"
        if row.example.dtype != row.dtype or not is_safe:
            raise NotKnown("it casts a pandas row to integers, or twice")
        return replace(row, example=made) if name == "astype" else row._dense(made)


_OWN = (Indexer, Selected, Row, RowMethod)


def owns(value: Any) -> bool:
    pandas = sys.modules["pandas"]
    return type(value) in (pandas.DataFrame, pandas.Series, *_OWN)


def call(function: Any, arguments: list[Any], keywords: dict[str, Any]) -> Any:
    need(type(function) is RowMethod, "it calls a pandas table")
    return function(*arguments, **keywords)


def as_array(value: Any) -> Any:
    need(type(value) is Row, "it makes an array of more than one row of a pandas table")
    return value.values()


def attribute(owner: Any, name: str, guards: Guards) -> Any:
    if type(owner) in (Indexer, RowMethod):
        raise NotKnown(f"it uses .{name} of a pandas indexer or method")
    if name in ("iloc", "iat", "loc", "at"):
        return Indexer(owner, by_label=name in ("loc", "at"))
    is_row = type(owner) is Row
    table = owner.example if is_row else owner.series() if type(owner) is Selected else owner
    if name == "shape" and type(owner) is Selected:
        return (guards.length(owner.frame),)
    if name == "shape":
        return table.shape if is_row else guards.equal(lambda: table.shape)
    if is_row and name == "values":
        return owner.values()
    if is_row and name in ("to_numpy", "astype", "drop"):
        return RowMethod(owner, name)
    # A column's name is looked up only after everything that pandas defines.
    is_label = name in (table.index if is_row else getattr(table, "columns", ()))
    if is_label and of_class(type(table), name) is MISSING and name not in vars(table):
        return owner.picked(lambda series: series[name]) if is_row else _selected(owner, name)
    raise NotKnown(f"it uses .{name} of a pandas table")


def subscript(owner: Any, key: Any, guards: Guards) -> Any:
    by_label = type(owner) is not Indexer or owner.by_label
    for part in key if type(key) is tuple else (key,):
        if type(part) is list:  # Of names, and often too long to have been watched.
            guards.equal(part.copy)
    table = owner.table if type(owner) is Indexer else owner
    if type(table) is Row:
        key = _labels(key)
        if type(owner) is Indexer:
            return table.picked(lambda series: (series.loc if by_label else series.iloc)[key])
        if type(key) is int and key not in table.example.index:
            raise NotKnown("it takes a number for a label of a pandas row")
        return table.picked(lambda series: series[key])
    if type(owner) in (Indexer, Selected) or table.ndim == 1:
        row, names = key if type(key) is tuple and len(key) == 2 else (key, None)
        return _located(table, by_label, row, _labels(names), guards)
    if type(key) is str:
        return _selected(table, key)
    raise NotKnown("it indexes a pandas table in a way that stoker doesn't know")


def _selected(frame: Any, name: Any) -> Selected:
    if frame[name].ndim != 1:
        raise NotKnown("several columns of a pandas table have one name")
    return Selected(frame, name)


def _is_labels(key: Any) -> bool:
    if type(key) is list:
        return set(map(type, key)) <= SCALARS
    return type(key) is sys.modules["pandas"].Index or is_plain(key)


def _labels(key: Any) -> Any:
    if not _is_labels(key):
        raise NotKnown("it picks a pandas table's columns in a way that stoker doesn't know")
    return key


def _located(table: Any, by_label: bool, row: Any, names: Any, guards: Guards) -> Any:
    if not varies(row):
        raise NotKnown("it takes more than one row of a pandas table at a time")
    at, pandas = as_index(row), sys.modules["pandas"]
    if type(table) is Selected:
        selected, table = table, table.series()
        series, frame = selected.series, selected.frame
    else:
        series, frame = lambda: table, table
    guards.same(lambda: frame.index)
    if frame.ndim == 2:
        guards.same(lambda: frame.columns)
    if by_label and not _counts_rows(table.index):
        raise NotKnown("it looks up rows by label, and the labels are not 0, 1, 2, ...")
    located = table.loc if by_label else table.iloc
    example = located[at.example] if names is None else located[at.example, names]
    if table.ndim == 1:
        return _cells(frame, series, at, example)
    if type(example) is not pandas.Series:
        return _cells(table, lambda: located[:, names], at, example)
    places = pandas.Series(range(table.shape[1]), table.columns)
    if names is not None:
        places = (places.loc if by_label else places.iloc)[names]
    guards.equal(lambda: table.dtypes.tolist())  # Any one of them can change the row's dtype.
    return Row(table, at, example, places, example.dtype)


def _counts_rows(index: Any) -> bool:
    is_range = type(index) is sys.modules["pandas"].RangeIndex
    return is_range and index.start == 0 and index.step == 1


def _cells(table: Any, series: Any, at: Index, example: Any) -> Column:
    """The column is looked up for each batch, so that it follows edits to the table."""
    rows_of = _rows_in(table, at)

    def read(rows: Rows) -> list[Any]:
        places, column = rows_of(rows), series()
        if _is_numpys(column.dtype):
            return list(column.to_numpy()[places])
        # Arrow's `take` would first join all of the column's chunks.
        return list(map(column.array.__getitem__, places.tolist()))

    # A row of a table with several dtypes may hold a cell as another type than its column does.
    if type(read(np.zeros(1, np.int64))[0]) is not type(example):
        raise NotKnown("a row of the pandas table changes the type of its cells")
    return objects((at,), example, read)
