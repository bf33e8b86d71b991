"""PyTorch Geometric."""

import sys
from typing import TYPE_CHECKING, Any

from stoker.adapters.base import Collator, Source
from stoker.adapters.torch_geometric.profiling import Profiling

if TYPE_CHECKING:
    from stoker.columns.guards import Guards
    from stoker.reading import Allocate


class Geometric(Profiling):
    def source(self, dataset: Any, guards: "Guards") -> Source | None:
        if not _is_a(dataset, "torch_geometric.data", "InMemoryDataset"):
            return None
        from stoker.adapters.torch_geometric import stored

        return stored.source(dataset, guards)

    def collator(self, collate_fn: Any, guards: "Guards", allocate: "Allocate") -> Collator | None:
        if not _is_a(collate_fn, "torch_geometric.loader.dataloader", "Collater"):
            return None
        from stoker.adapters.torch_geometric import batches

        return batches.collator(collate_fn, guards)


def _is_a(value: Any, module: str, name: str) -> bool:
    return issubclass(type(value), getattr(sys.modules.get(module), name, ()))


ADAPTER = Geometric
