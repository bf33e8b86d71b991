"""torchcodec, as the profiler sees it."""

from stoker.adapters.base import Adapter
from stoker.adapters.base.profiling import Hint, Saving, cache_hit


class Profiling(Adapter):
    roles = {"decode": ""}
    hints = (
        Hint(
            r"^torchcodec/.*:VideoDecoder\.__init__",
            'Opening scans the whole file. Pass seek_mode="approximate", or keep the last few '
            "decoders open in each worker.",
        ),
        Hint(
            r"^torchcodec/.*:VideoDecoder\.(get_frames?_|__getitem__)",
            "Ask only for the frames that you need, in one call of get_frames_at(). Each is "
            "decoded from a key frame, so encode with many (ffmpeg -g 16).",
        ),
    )
    savings = (
        Saving(r"^torchcodec/.*:VideoDecoder\.(get_frame|__getitem__)", "caches", 0.05, 1.05, 3e8),
        cache_hit(r"^torchcodec/.*:AudioDecoder\.", bytes_a_second=2e8),
    )
