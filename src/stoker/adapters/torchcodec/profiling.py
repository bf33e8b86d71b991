"""torchcodec, as the profiler sees it."""

from stoker.adapters.base import Adapter
from stoker.adapters.base.profiling import Saving


class Profiling(Adapter):
    roles = {"decode": ""}
    savings = (
        Saving(r"^torchcodec/.*:VideoDecoder\.(get_frame|__getitem__)", "caches", 0.05, 1.05, 3e8),
        Saving(r"^torchcodec/.*:AudioDecoder\.", "caches", 0.06, 1.05, 2e8),
    )
