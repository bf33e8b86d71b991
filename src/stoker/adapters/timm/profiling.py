"""timm, as the profiler sees it."""

from stoker.adapters.base import Adapter


class Profiling(Adapter):
    roles = {"transform": "data/(transforms|auto_augment|random_erasing|mixup|naflex_transforms)"}
