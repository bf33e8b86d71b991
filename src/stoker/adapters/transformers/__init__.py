"""Hugging Face's transformers."""

from stoker.adapters.transformers.batching import Batching
from stoker.adapters.transformers.caching import Caching
from stoker.adapters.transformers.profiling import Profiling


class Transformers(Profiling, Batching, Caching):
    pass


ADAPTER = Transformers
