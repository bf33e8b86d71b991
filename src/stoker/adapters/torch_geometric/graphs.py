"""A batch's graphs, with each attribute's values end to end."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch_geometric.data import Data, HeteroData

from stoker.fallback import Fallback
from stoker.reading import Rows

HOME = "torch_geometric.data"
LAYOUT = "graphs"


class Joined(NamedTuple):
    """One attribute of all the graphs. No other tensor shares its memory."""

    tensor: torch.Tensor
    #: Each graph's share of the axis on which they are joined. None if each has one number.
    sizes: Rows | None


#: By attribute: a `Joined`, or a list with each graph's text or `num_nodes`.
Store = dict[str, Any]


class Graphs(NamedTuple):
    kind: type
    size: int
    #: By node type or edge type. None stands for the attributes of the whole graph.
    stores: dict[Any, Store]


def is_index(kind: type, key: Any, name: str) -> bool:
    """Whether an attribute holds the numbers of nodes. Those are joined on their last axis."""
    if kind is HeteroData:
        return type(key) is tuple and "index" in name
    return "index" in name or name == "face"


def graphs_of(samples: Any) -> Graphs:
    kind, *others = set(map(type, samples))
    if others or kind not in (Data, HeteroData):
        raise Fallback(f"the samples are not plain Data or HeteroData, but {kind.__name__}")
    stores = [sample.stores for sample in samples]
    if kind is HeteroData and len({tuple(store._key for store in own) for own in stores}) > 1:
        raise Fallback("the graphs differ in their types of node or edge")
    joined = {alike[0]._key: _store_of(kind, alike) for alike in zip(*stores, strict=True)}
    return Graphs(kind, len(samples), joined)


def _store_of(kind: type, stores: Any) -> Store:
    mappings, key = [store._mapping for store in stores], stores[0]._key
    if len(set(map(tuple, mappings))) > 1:
        raise Fallback("the graphs differ in their attributes")
    return {
        name: _joined(name, [each[name] for each in mappings], -is_index(kind, key, name))
        for name in mappings[0]
    }


def _joined(name: str, values: list[Any], axis: int) -> Any:
    kinds, first = set(map(type, values)), values[0]
    if name == "num_nodes" or kinds == {str}:
        return values
    if kinds <= {int, float, bool}:
        return Joined(torch.tensor(values), None)
    if kinds != {torch.Tensor} or first.layout is not torch.strided or first.is_nested:
        raise Fallback(f"{name!r} is not a dense tensor, a number or text")
    if not first.is_cpu:
        raise Fallback(f"{name!r} is not on the CPU")
    if len({value.dtype for value in values}) > 1:  # In a worker, PyG casts all to the first's.
        raise Fallback(f"the graphs differ in the dtype of {name!r}")
    if not first.ndim:
        return Joined(torch.stack(values), None)
    return Joined(torch.cat(values, axis), np.array([value.shape[axis] for value in values]))
