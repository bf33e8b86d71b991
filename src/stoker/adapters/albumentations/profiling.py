"""albumentations, as the profiler sees it."""

from stoker.adapters.base import Adapter


class Profiling(Adapter):
    roles = {"transform": ""}
    reseeding = "{}.set_random_seed(seed)"
