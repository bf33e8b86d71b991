"""OpenCV, as the profiler sees it."""

from stoker.adapters.base import Adapter


class Profiling(Adapter):
    native_decoders = ("imread", "imdecode", "VideoCapture")
    advice = {"cpu-contention": "Call cv2.setNumThreads(0) in worker_init_fn."}
