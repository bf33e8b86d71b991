"""nibabel, as the profiler sees it."""

from stoker.adapters.base import Adapter
from stoker.adapters.base.profiling import Saving


class Profiling(Adapter):
    roles = {"read": r"(arrayproxy|fileslice|volumeutils|openers)\.py"}
    savings = (Saving(r"^nibabel/openers\.py:Opener\.(read|seek)", "caches", 0.06, 1.0, 2e8),)
