"""PyAV, as the profiler sees it."""

from typing import Any

from stoker.adapters.base import Adapter
from stoker.adapters.base.profiling import Hint, Saving, Video


def _position(value: Any) -> float | None:
    duration = getattr(value, "duration", None) if type(value).__name__ == "VideoFrame" else None
    return value.pts / duration if duration and value.pts is not None else None


class Profiling(Adapter):
    roles = {"decode": ""}
    native_decoders = ("av.open", "to_ndarray", "to_image")
    video_reader = Video(
        ("VideoFrame", "AudioFrame", "Packet", "InputContainer"),
        r"\.(decode|demux|seek|to_ndarray|to_image|to_rgb|reformat)\(|\b(next|list)\(",
        _position,
        opens=("open",),
        seeks=("seek",),
    )
    hints = (
        Hint(
            r"^line:.* av$",
            "Seek to the first frame that you need, with container.seek(pts, stream=stream), and "
            "stop after the last. A seek goes to a key frame, so encode with many (ffmpeg -g 16).",
        ),
    )
    #: Frames are kept once they have been converted, so a clip at another start may miss.
    savings = (Saving(r"^line:.* av$|^line:.*\.to_ndarray\(", "caches", 0.7, 1.05, 1e8),)
