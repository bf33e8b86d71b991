"""PyG's `Collater`, and the `Batch.from_data_list` that other collators call."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from torch_geometric.data import Batch, Data, HeteroData
from torch_geometric.data.storage import NodeStorage

from stoker.adapters.base import Collator
from stoker.adapters.torch_geometric.batches import Builder
from stoker.adapters.torch_geometric.graphs import HOME, LAYOUT, Graphs, graphs_of
from stoker.columns.checked import served
from stoker.columns.guards import Guards, origin
from stoker.patching.patches import Patch, fetch

#: The library joins fewer graphs as quickly.
LEAST_GRAPHS = 4
_COLLATE = f"{HOME}.collate.collate"
_LISTS = (list, tuple, set, type(None))


def collator(owner: Any, guards: Guards) -> Collator:
    guards.require(owner, "torch_geometric.loader.dataloader.Collater", "__call__")
    guards.require(Batch, f"{HOME}.batch.Batch", "from_data_list")
    _require_own_rules(guards)
    names = guards.attributes(owner, "follow_batch exclude_keys")
    followed, excluded = guards.equal(lambda: [set(each or ()) for each in names])

    def of_columns(graphs: Graphs) -> Any:
        batch, slices, increments = Builder(graphs, followed, excluded).parts()
        batch._num_graphs, batch._slice_dict, batch._inc_dict = graphs.size, slices, increments
        return batch

    def of_samples(samples: Any) -> Any:
        """In a tuple or a dict, graphs reach the stand-in."""
        return of_columns(graphs_of(samples)) if isinstance(samples[0], Data | HeteroData) else None

    outline = repr([sorted(followed), sorted(excluded)])
    return Collator(LAYOUT, of_columns, of_samples, "PyG's Collater", outline)


def _require_own_rules(guards: Guards) -> None:
    guards.require(Data, f"{HOME}.data.Data", "__inc__ __cat_dim__ num_nodes")
    guards.require(HeteroData, f"{HOME}.hetero_data.HeteroData", "__inc__ __cat_dim__")
    guards.require(NodeStorage, f"{HOME}.storage.NodeStorage", "num_nodes can_infer_num_nodes")


def patches() -> list[Patch]:
    module = sys.modules[f"{HOME}.batch"]
    own = vars(module).get("collate")
    return [Patch(module, "collate", _collate, own)] if origin(own) == _COLLATE else []


def _collate(collate: Callable[..., Any], kind: type, **options: Any) -> Any:
    ordinary, samples = partial(collate, kind, **options), options.get("data_list")
    names = [options.get("follow_batch"), options.get("exclude_keys")]
    is_usual = kind is Batch and options.get("increment") and options.get("add_batch")
    is_listed = type(samples) in (list, tuple) and all(type(each) in _LISTS for each in names)
    if not (is_usual and is_listed and len(samples) >= LEAST_GRAPHS):  # type: ignore[arg-type]
        return ordinary()

    def joined(guards: Guards) -> Any:
        guards.default_tensors()
        _require_own_rules(guards)
        return Builder(graphs_of(samples), *(set(each or ()) for each in names)).parts()

    return served(joined, ordinary, "joining graphs as PyG does", fetch.resources.tally)
