"""Hugging Face's datasets, in whole batches."""

import sys
from typing import TYPE_CHECKING, Any

from stoker.adapters.base import Adapter, Source

if TYPE_CHECKING:
    from stoker.columns.guards import Guards


class Batching(Adapter):
    def source(self, dataset: Any, guards: "Guards") -> Source | None:
        # Many programs have a module of their own that is called `datasets`.
        kind = getattr(sys.modules.get("datasets.arrow_dataset"), "Dataset", ())
        if not issubclass(type(dataset), kind):
            return None
        from stoker.adapters.datasets import table

        return table.source(dataset, guards)
