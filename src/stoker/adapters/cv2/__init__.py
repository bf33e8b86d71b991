"""OpenCV."""

import sys

from stoker.adapters.base import PureCall
from stoker.adapters.cv2.profiling import Profiling
from stoker.adapters.cv2.video import Video


class OpenCV(Profiling, Video):
    pure_calls = (
        PureCall("cv2.imread", positional=True, unless=("dst",)),
        PureCall("cv2.imdecode", takes_bytes=True, positional=True, unless=("dst",)),
    )

    def limit_threads(self) -> None:
        cv2 = sys.modules["cv2"]
        if cv2.getNumThreads() == cv2.getNumberOfCPUs():
            cv2.setNumThreads(0)  # 1 would wait for the threads of the process that forked.


ADAPTER = OpenCV
