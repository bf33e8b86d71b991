"""OpenCV, as the profiler sees it."""

from stoker.adapters.base import Adapter
from stoker.adapters.base.profiling import Hint, Saving, Video

_POSITION = 1  # cv2.CAP_PROP_POS_FRAMES


class Profiling(Adapter):
    native_decoders = ("imread", "imdecode", "VideoCapture")
    video_reader = Video(
        ("VideoCapture",),
        r"\.(read|grab|retrieve|set)\(",
        lambda capture: capture.get(_POSITION),
        opens=("VideoCapture",),
        seeks=("set",),
    )
    hints = (
        Hint(
            r"^line:.*\.set\(.*POS_(FRAMES|MSEC)",
            "Each seek decodes from a key frame. Seek once for a clip, skip frames with grab(), "
            "and encode with many key frames (ffmpeg -g 16).",
        ),
        Hint(
            r"^line:.*\.(read|grab)\(\).* cv2$",
            "Seek to the first frame that you need, with set(cv2.CAP_PROP_POS_FRAMES, first), skip "
            "frames with grab() in place of read(), and stop after the last.",
        ),
    )
    advice = {"cpu-contention": "Call cv2.setNumThreads(0) in worker_init_fn."}
    savings = (
        Saving(r"^line:.* cv2$|^line:.*\bVideoCapture\(", "caches", 0.05, 1.05, 3e8),
        Saving(r"^line:.*\bcv2\.(resize|LUT)\(", "fuses", 0.5),
    )
