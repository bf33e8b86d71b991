"""PyTorch Geometric."""

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from stoker.adapters.base import Collator, Source
from stoker.adapters.torch_geometric.profiling import Profiling

if TYPE_CHECKING:
    from stoker.columns.guards import Guards
    from stoker.patching.patches import Patch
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
        from stoker.adapters.torch_geometric import collater

        return collater.collator(collate_fn, guards)

    def collating(self) -> Sequence["Patch"]:
        if "torch_geometric.data.batch" not in sys.modules:
            return ()
        from stoker.adapters.torch_geometric import collater

        return collater.patches()


def _is_a(value: Any, module: str, name: str) -> bool:
    return issubclass(type(value), getattr(sys.modules.get(module), name, ()))


ADAPTER = Geometric
