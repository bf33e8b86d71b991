"""torchaudio, as the profiler sees it."""

from stoker.adapters.base import Adapter


class Profiling(Adapter):
    roles = {"decode": "_backend|io|_torchcodec", "transform": "transforms/"}
