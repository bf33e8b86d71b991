"""Hugging Face's transformers, in whole batches."""

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from stoker.adapters.base import Adapter, Collator

if TYPE_CHECKING:
    from stoker.columns.guards import Guards
    from stoker.patching.patches import Patch
    from stoker.reading import Allocate


class Batching(Adapter):
    def collator(self, collate_fn: Any, guards: "Guards", allocate: "Allocate") -> Collator | None:
        if "transformers.data.data_collator" not in sys.modules:
            return None
        from stoker.adapters.transformers import collators

        return collators.collator(collate_fn, guards, allocate)

    def collating(self) -> Sequence["Patch"]:
        if "transformers.tokenization_utils_base" not in sys.modules:
            return ()
        from stoker.adapters.transformers import pad_calls

        return pad_calls.patches()
