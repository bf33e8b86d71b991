"""The names, numbers and texts that a dataset holds for each sample, as columns."""

import os
import re
from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np
import torch

from stoker.inspection.code import package_of
from stoker.inspection.datasets import MAX_ITEMS, attributes, walk
from stoker.integrity.pipeline import limits, stored
from stoker.integrity.pipeline.label_fields import LABEL_NAME

#: By name, a value for each of the keys that were asked for.
Table = dict[str, np.ndarray]
_CELLS = (str, int, float, os.PathLike, np.number, type(None))


def table_of(dataset: Any, keys: list[Any], wanted: re.Pattern[str] | None = None) -> Table:
    """The columns that every inner dataset has, or those of them with a `wanted` name."""
    parts = [(_columns(leaf, wanted), at, rows) for leaf, at, rows in _located(dataset, keys)]
    table = {}
    for name in parts[0][0] if parts else ():
        if all(name in columns for columns, _, _ in parts):
            table[name] = np.empty(len(keys), object)
            for columns, places, rows in parts:
                table[name][places] = columns[name][rows]
    return table


def looked_up(dataset: Any, table: Table) -> Iterator[np.ndarray]:
    """The columns that the table's ids lead to in the dataset's dicts, as with a COCO index."""
    indexes = [part.value for part in walk(dataset) if issubclass(type(part.value), dict)]
    for ids, index in product(table.values(), indexes):
        if all(isinstance(cell, int | str) and dict.__contains__(index, cell) for cell in ids):
            records = [dict.get(index, cell) for cell in ids]
            yield from (_cells(records, place) for _, place in _places(records))


def keys_without_label(dataset: Any, keys: list[Any]) -> list[Any]:
    """Too rare, often, to be met by chance."""
    return [
        keys[place]
        for column in table_of(dataset, keys, LABEL_NAME).values()
        for place, value in enumerate(column)
        if is_missing(value)
    ]


def is_missing(cell: Any) -> bool:
    is_nan = isinstance(cell, float | np.floating) and cell != cell
    return cell is None or bool(is_nan) or type(cell).__name__ == "NAType"


def _located(dataset: Any, keys: list[Any]) -> Iterator[tuple[Any, np.ndarray, np.ndarray]]:
    """Also looks into a wrapper that has nothing of its own for each sample, only a transform."""
    for leaf, places, rows in stored.locate_keys(dataset, keys):
        inner = [value for value in attributes(leaf).values() if _is_wrapped(value, leaf)]
        if len(inner) == 1 and not stored.columns_of(leaf):
            for each, own_places, own_rows in _located(inner[0], rows.tolist()):
                yield each, places[own_places], own_rows
        elif hasattr(type(leaf), "__len__") and 0 <= rows.min() <= rows.max() < len(leaf):
            yield leaf, places, rows


def _is_wrapped(value: Any, owner: Any) -> bool:
    is_dataset = isinstance(value, torch.utils.data.Dataset) or _is_arrow(value)
    has_lengths = all(hasattr(type(each), "__len__") for each in (value, owner))
    return is_dataset and has_lengths and value is not owner and len(value) == len(owner)


def _is_arrow(value: Any) -> bool:
    return package_of(value) == "datasets" and type(value).__name__ == "Dataset"


def _columns(leaf: Any, wanted: re.Pattern[str] | None) -> dict[str, np.ndarray]:
    def is_wanted(name: str) -> bool:
        return wanted is None or bool(wanted.search(name))

    if len(leaf) > limits.MAX_KEYS:
        return {}
    if _is_arrow(leaf):
        return _arrow_columns(leaf, list(filter(is_wanted, leaf.column_names)))
    held = {"": leaf} if isinstance(leaf, list) else stored.columns_of(leaf)
    return {
        name + spelling: _cells(column, place)
        for name, column in held.items()
        for spelling, place in _places(column)
        if is_wanted(name + spelling)
    }


def _places(column: Any) -> list[tuple[str, Any]]:
    """A list of records is several columns."""
    first = column[0]
    if isinstance(first, dict | tuple | list) and len(first) <= MAX_ITEMS:
        items = first.items() if isinstance(first, dict) else enumerate(first[:8])
        return [(f"[{place!r}]", place) for place, cell in items if isinstance(cell, _CELLS)]
    is_flat = isinstance(first, _CELLS) or is_missing(first) or getattr(first, "ndim", None) == 0
    return [("", None)] if is_flat else []


def _cells(column: Any, place: Any) -> np.ndarray:
    cells = column.tolist() if hasattr(column, "tolist") else column
    if place is not None:
        cells = (_cell(record, place) for record in cells)
    return np.fromiter(cells, object, len(column))


def _cell(record: Any, place: Any) -> Any:
    try:
        return record[place]
    except (LookupError, TypeError):
        return None


def _arrow_columns(dataset: Any, names: list[str]) -> dict[str, np.ndarray]:
    """Of a Hugging Face dataset, without running its transform."""
    names = [
        name
        for name in names
        if type(dataset.features[name]).__name__ in ("Value", "ClassLabel")
        and dataset.data.column(name).nbytes <= limits.SEARCHED_ARRAY_BYTES
    ]
    table = dataset.with_format("arrow", columns=names)[:] if names else {}
    return {f"[{name!r}]": _cells(table[name].to_pylist(), None) for name in names}
