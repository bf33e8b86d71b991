"""Hugging Face's datasets."""

from typing import Any

from stoker.adapters.datasets.batching import Batching
from stoker.adapters.datasets.caching import Caching
from stoker.adapters.datasets.profiling import Profiling


class Datasets(Profiling, Batching, Caching):
    def end_resumed_epoch(self, stream: Any) -> None:
        """Its streams would start every later epoch from the loaded state too."""
        if getattr(stream, "_starting_state_dict", None):
            stream._starting_state_dict = None


ADAPTER = Datasets
