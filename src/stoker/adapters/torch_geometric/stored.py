"""Reads an InMemoryDataset's graphs straight from its joined tensors and their slices."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch_geometric.data import Data, HeteroData

from stoker.adapters.base import Source
from stoker.adapters.torch_geometric.graphs import HOME, LAYOUT, Graphs, Joined, graphs_of, is_index
from stoker.columns.comparing import is_same
from stoker.columns.guards import MISSING, SHORT_CONTAINER, Guards
from stoker.columns.values import as_int64, check_array, not_negative, numpy_view
from stoker.fallback import Fallback, need
from stoker.reading import Rows, fresh

Read = Callable[[Rows], Any]
#: A snapshot checks the cached graphs before its first batch. For more, workers start sooner.
CHECKED_GRAPHS = 10_000


def source(dataset: Any, guards: Guards) -> Source:
    guards.require(dataset, f"{HOME}.dataset.Dataset", "__getitem__ indices")
    guards.require(dataset, f"{HOME}.in_memory_dataset.InMemoryDataset", "get len")
    need(guards.of_class(type(dataset), "__getitems__") is MISSING, "it has its own __getitems__")
    transform, data, slices, indices = guards.attributes(dataset, "transform _data slices _indices")
    need(transform is None, f"{type(dataset).__name__} has a transform")
    need(type(data) in (Data, HeteroData), f"its graphs are of the class {type(data).__name__}")
    need(type(slices) is dict and dataset.len() > 1, "it holds a single graph")
    need(indices is None or type(indices) in (list, range), "its indices are not a list")
    gather, indices = _gatherer(data, slices, guards), guards.kept(indices)
    if not guards.is_live:
        used = np.arange(dataset.len()) if indices is None else as_int64(indices)
        need(len(_cached_rows(dataset, used)) <= CHECKED_GRAPHS, "it has cached too many graphs")
        _check_cached(dataset, gather, used)

    def read(rows: Rows) -> Graphs:
        if indices is not None:
            rows = not_negative(as_int64([indices[row] for row in rows.tolist()]))
        return (guards.is_live and _check_cached(dataset, gather, rows)) or gather(rows)

    outline = repr([(store._key, list(store.keys())) for store in data.stores])
    return Source(LAYOUT, read, partial(_fetch, dataset), "the dataset's stored tensors", outline)


def _fetch(dataset: Any, rows: list[int]) -> list[Any]:
    """On a copy, as the dataset would keep these graphs, and no others."""
    twin = copy.copy(dataset)
    twin._data_list = copy.copy(vars(dataset).get("_data_list"))
    return [twin[row] for row in rows]


def _cached_rows(dataset: Any, rows: Rows) -> list[int]:
    cached = vars(dataset).get("_data_list")
    return [row for row in rows.tolist() if cached[row] is not None] if cached else []


def _check_cached(dataset: Any, gather: Read, rows: Rows) -> Graphs | None:
    """A graph that has been fetched comes from a list from then on, whatever the tensors hold.

    Gives the graphs if the list has them all, and raises Fallback if it has some that differ.
    """
    if not (known := _cached_rows(dataset, rows)):
        return None
    graphs = graphs_of([dataset._data_list[row] for row in known])
    if not is_same(graphs, gather(np.array(known))):
        raise Fallback("the dataset's cached graphs differ from its stored tensors")
    return graphs if len(known) == len(rows) else None


def _gatherer(data: Any, slices: dict[Any, Any], guards: Guards) -> Callable[[Rows], Graphs]:
    stores, kind = data.stores, type(data)
    guards.equal(lambda: list(map(id, data.stores)))
    _watch(slices, guards)
    readers = {store._key: _readers(kind, store, slices, guards) for store in stores}

    def gather(rows: Rows) -> Graphs:
        read = {key: {name: r(rows) for name, r in own.items()} for key, own in readers.items()}
        return Graphs(kind, len(rows), read)

    return gather


def _watch(mapping: dict[Any, Any], guards: Guards) -> None:
    need(len(mapping) <= SHORT_CONTAINER, f"its graphs have over {SHORT_CONTAINER} attributes")
    guards.watch(mapping)


def _readers(kind: type, store: Any, slices: Any, guards: Guards) -> dict[str, Read]:
    key, (values,) = store._key, guards.attributes(store, "_mapping")
    _watch(values, guards)
    own = {name: slices[name] for name in slices if name in values} if key is None else slices[key]
    need("num_nodes" not in own, "it was saved by an old release of PyG")
    readers = {
        name: _reader(name, values[name], bounds, -is_index(kind, key, name), guards)
        for name, bounds in own.items()
    }
    if (counts := guards.lookup(vars(store), "_num_nodes")) is not MISSING:
        readers["num_nodes"] = partial(_listed, guards.kept(counts), int)
    return readers


def _listed(values: Any, kind: type, rows: Rows) -> list[Any]:
    found = [values[row] for row in rows.tolist()]
    if set(map(type, found)) != {kind}:
        raise Fallback("an attribute is not a dense tensor, a number or text")
    return found


def _reader(name: str, values: Any, slices: Any, axis: int, guards: Guards) -> Read:
    if type(values) is list and values and type(values[0]) is str:
        return partial(_listed, guards.kept(values), str)
    table, bounds, dtype = _table(name, values, guards), _table(name, slices, guards), values.dtype
    # torch gives tensors of four axes or more the memory format of those that it joins.
    is_tidy = table.flags.c_contiguous
    need(bounds.ndim == 1 and (is_tidy or table.ndim < 4), f"{name!r} has an unusual layout")

    def read(rows: Rows) -> Joined:
        starts, stops = bounds[rows], bounds[rows + 1]
        sizes = (stops - starts).astype(np.int64, copy=False)
        if min(starts.min(), sizes.min()) < 0 or stops.max() > table.shape[axis]:
            raise Fallback(f"the slices of {name!r} don't fit it")
        ends, shape = sizes.cumsum(), list(table.shape)
        shape[axis] = int(ends[-1])
        positions, out = (stops - ends).repeat(sizes) + np.arange(ends[-1]), fresh(shape, dtype)
        if is_tidy:
            table.take(positions, axis, out.numpy(), mode="clip")  # Its other modes copy twice.
        else:
            out.numpy()[...] = table[..., positions] if axis else table[positions]
        return Joined(out, sizes)

    return read


def _table(name: str, tensor: Any, guards: Guards) -> Any:
    need(type(tensor) is torch.Tensor, f"{name!r} is not a plain tensor, a number or text")
    check_array(tensor)
    guards.watch(tensor)
    table = numpy_view(guards.kept(tensor))
    need(table is not None and table.ndim, f"{name!r} is empty, or NumPy can't hold it")
    return table
