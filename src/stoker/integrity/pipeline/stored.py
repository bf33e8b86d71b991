"""What a dataset stores, and how fetching changes it."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from PIL import Image

from stoker.inspection.datasets import MAX_ITEMS, attributes, walk
from stoker.inspection.wrappers import LocatedRows, locate, locate_rows
from stoker.integrity.pipeline import limits
from stoker.integrity.pipeline.samples import digest, fields_of


def snapshot(dataset: Any, keys: list[Any]) -> dict[str, int]:
    """A digest of each store of data, or of the rows in it that these keys may use."""
    rows = [*keys]
    for key in keys:
        with suppress(TypeError, LookupError):
            rows.append(locate(dataset, key)[1])
    rows = [row for row in rows if isinstance(row, int | str)]
    digests = {}
    for part in walk(dataset):
        if (contents := _contents(part.value, rows)) is not None:
            digests[part.name] = digest(*contents)
    return digests


def _contents(store: Any, rows: list[Any]) -> list[Any] | None:
    if isinstance(store, Image.Image):
        return [store.size]
    if type(store).__name__ == "DataFrame":
        store = store.iloc[[r for r in rows if isinstance(r, int) and 0 <= r < len(store)]]
        return list(fields_of(store).values())
    if isinstance(store, np.ndarray | torch.Tensor):
        if getattr(store, "is_sparse", False) or getattr(store, "is_cuda", False):
            return None
        if store.nbytes <= limits.WHOLE_ARRAY_BYTES:
            return list(fields_of(store).values())
    elif not isinstance(store, list | dict):
        return None
    elif len(store) <= MAX_ITEMS:
        return list(fields_of(store).values())
    return [value for row in _rows(store, rows) for value in fields_of(row).values()]


def _rows(store: Any, rows: list[Any]) -> Iterator[Any]:
    if isinstance(store, dict):
        yield from (store[row] for row in rows if row in store)
        yield from (value for value, _ in zip(dict.values(store), rows, strict=False))
    else:
        yield from (store[r] for r in rows if isinstance(r, int) and 0 <= r < len(store))


def locate_keys(dataset: Any, keys: list[Any]) -> list[LocatedRows]:
    """Each inner dataset behind these keys. Empty unless the keys are integers."""
    return list(locate_rows(dataset, np.asarray(keys))) if keys and isinstance(keys[0], int) else []


def columns_of(leaf: Any) -> dict[str, Any]:
    """What a dataset holds with one entry for each sample, by name."""
    if not hasattr(type(leaf), "__len__"):
        return {}
    columns, length = {}, len(leaf)
    for name, value in attributes(leaf).items():
        members = {name: value}
        if type(value).__name__ == "DataFrame":
            members = {f"{name}[{c!r}]": value[c].to_numpy() for c in value.columns[:256]}
        elif isinstance(value, tuple | list | dict) and len(value) <= MAX_ITEMS:
            items = value.items() if isinstance(value, dict) else enumerate(value)
            members |= {f"{name}[{key!r}]": item for key, item in items}
        for spelling, member in members.items():
            if type(member).__name__ == "Series":
                member = member.to_numpy()
            is_array = isinstance(member, np.ndarray | torch.Tensor) and member.ndim > 0
            if (is_array or isinstance(member, list | tuple)) and len(member) == length:
                columns[spelling] = member
    return columns


def keys_with_non_finite(dataset: Any, keys: list[Any]) -> list[Any]:
    """Keys whose stored rows hold NaN or infinity: too rare, often, to be met by chance."""
    found: list[Any] = []
    for leaf, places, rows in locate_keys(dataset, keys):
        for column in columns_of(leaf).values():
            if isinstance(column, list | tuple) or getattr(column, "is_sparse", False):
                continue
            if isinstance(column, np.memmap) or column.nbytes > limits.SEARCHED_ARRAY_BYTES:
                continue
            array = fields_of(column)[""]
            if isinstance(array, np.ndarray) and array.dtype.kind == "f" and array.size:
                gaps: Any = ~np.isfinite(array).reshape(len(array), -1).all(axis=1)
                found += [keys[place] for place in places[gaps[rows]][:1000]]
    return found
