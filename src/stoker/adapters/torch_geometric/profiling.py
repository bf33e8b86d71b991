"""PyTorch Geometric, as the profiler sees it."""

from stoker.adapters.base import Adapter


class Profiling(Adapter):
    pass
