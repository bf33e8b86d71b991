"""OpenCV."""

from stoker.adapters.base import Adapter, PureCall


class OpenCV(Adapter):
    pure_calls = (
        PureCall("cv2.imread", positional=True, unless=("dst",)),
        PureCall("cv2.imdecode", takes_bytes=True, positional=True, unless=("dst",)),
    )
    native_decoders = ("imread", "imdecode", "VideoCapture")
    advice = {"cpu-contention": "Call cv2.setNumThreads(0) in worker_init_fn."}


ADAPTER = OpenCV
