"""Hugging Face's transformers."""

from stoker.adapters.transformers.batching import Batching
from stoker.adapters.transformers.caching import Caching
from stoker.adapters.transformers.profiling import Profiling
from stoker.adapters.transformers.trainer import TrainerLoaders


class Transformers(Profiling, Batching, Caching, TrainerLoaders):
    pass


ADAPTER = Transformers
