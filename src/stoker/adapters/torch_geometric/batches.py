"""`Batch.from_data_list`, with no work for each graph."""

from collections.abc import Set
from typing import Any

import numpy as np
import torch
from torch_geometric.data import Batch, Data
from torch_geometric.data.storage import N_KEYS

from stoker.adapters.torch_geometric.graphs import (
    Graphs,
    Joined,
    Store,
    is_index,
)
from stoker.fallback import Fallback
from stoker.reading import Rows

#: With one of these, the library counts the nodes in a way that is not followed here.
_COUNTING = {"x", "pos", "batch", "adj", "adj_t", "edge_index", "face"}


class Builder:
    """Makes one batch. It takes over the tensors in `graphs`."""

    def __init__(self, graphs: Graphs, followed: Set[str], excluded: Set[str]) -> None:
        self._graphs, self._followed, self._excluded = graphs, followed, excluded
        self._ones = np.ones(graphs.size, np.int64)
        #: For each store of nodes that can tell, each graph's count of them.
        self._nodes = {
            key: _node_counts(store)
            for key, store in graphs.stores.items()
            if graphs.kind is Data or type(key) is str
        }
        #: What `to_data_list` takes the batch apart by.
        self._slices: dict[Any, Any] = {}
        self._increments: dict[Any, Any] = {}

    def parts(self) -> tuple[Any, Any, Any]:
        """What the library's `collate` gives."""
        batch = Batch(_base_cls=self._graphs.kind)
        for key, store in self._graphs.stores.items():
            out = _store_in(batch, key)
            for name, value in store.items():
                if name not in self._excluded:
                    self._add(out, key, name, value)
            if (counts := self._nodes.get(key)) is not None:
                out.batch, out.ptr = _owners(counts), torch.from_numpy(_bounds(counts))
        return batch, self._slices, self._increments

    def _add(self, out: Any, key: Any, name: str, value: Any) -> None:
        if name == "num_nodes":
            out._num_nodes, out.num_nodes = value, sum(value)
            return
        if name == "ptr" or "batch" in name:
            raise Fallback(f"the graphs have an attribute {name!r}")
        is_joined = type(value) is Joined
        sizes = value.sizes if is_joined and value.sizes is not None else self._ones
        slices, increments = self._slices, self._increments
        if key is not None:
            slices, increments = slices.setdefault(key, {}), increments.setdefault(key, {})
        slices[name] = torch.from_numpy(_bounds(sizes))
        increments[name] = self._shift(key, name, value.tensor, sizes) if is_joined else None
        out[name] = value.tensor if is_joined else value
        if name in self._followed:
            out[f"{name}_batch"], out[f"{name}_ptr"] = _owners(sizes), slices[name].clone()

    def _shift(self, key: Any, name: str, tensor: torch.Tensor, sizes: Rows) -> torch.Tensor:
        """Number the nodes in an index through the whole batch. Gives each graph's first."""
        if not is_index(self._graphs.kind, key, name):
            return torch.zeros(len(sizes), dtype=torch.int64)
        ends = [self._nodes.get(end) for end in ([None] if key is None else [key[0], key[-1]])]
        dtypes = (torch.int64,) if key else (torch.int64, torch.int32)
        is_usual = tensor.dtype in dtypes and (key is None or tensor.shape[:-1] == (2,))
        if not is_usual or any(counts is None for counts in ends):
            raise Fallback(f"{name!r} is not an index of nodes whose count is known")
        firsts = np.array([counts.cumsum() - counts for counts in ends])  # type: ignore[union-attr]
        numbers = tensor.numpy()
        numbers += firsts.repeat(sizes, 1) if key else firsts[0].repeat(sizes)
        return torch.from_numpy(firsts.T[..., None].copy() if key else firsts[0].copy())


def _store_in(batch: Any, key: Any) -> Any:
    if key is None:
        return batch.stores[0]
    return batch.get_edge_store(*key) if type(key) is tuple else batch.get_node_store(key)


def _node_counts(store: Store) -> Rows | None:
    if "num_nodes" in store and set(map(type, store["num_nodes"])) == {int}:
        return np.array(store["num_nodes"], np.int64)
    hints = [name for name in store if "node" in name]
    if not hints and _COUNTING.isdisjoint(store):
        return None
    first = next((store[name] for name in [*filter(N_KEYS.__contains__, store), *hints]), None)
    if "num_nodes" in store or type(first) is not Joined or first.sizes is None:
        raise Fallback("the graphs have no features or num_nodes to count their nodes by")
    return first.sizes


def _bounds(sizes: Rows) -> Rows:
    bounds = np.zeros(len(sizes) + 1, np.int64)
    sizes.cumsum(out=bounds[1:])
    return bounds


def _owners(sizes: Rows) -> torch.Tensor:
    return torch.from_numpy(np.arange(len(sizes)).repeat(sizes))
