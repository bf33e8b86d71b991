"""OpenCV."""

import sys
from typing import TYPE_CHECKING, Any

from stoker.adapters.base import Fusing, PureCall
from stoker.adapters.cv2.profiling import Profiling
from stoker.adapters.cv2.video import Video

if TYPE_CHECKING:
    from stoker.inspection.survey import Survey

_HSV = {"COLOR_BGR2HSV", "COLOR_RGB2HSV", "COLOR_HSV2BGR", "COLOR_HSV2RGB"}


def _has_no_target(source: Any = None, *others: Any, dst: Any = None, **named: Any) -> bool:
    return dst is None and not any(hasattr(each, "shape") and each.shape for each in others)


class OpenCV(Profiling, Video):
    pure_calls = (
        PureCall("cv2.imread", when=_has_no_target),
        PureCall("cv2.imdecode", takes_bytes=True, when=_has_no_target),
    )

    def fusing(self, survey: "Survey") -> Fusing:
        from stoker.adapters.cv2.choosing import CONVERT, LOOK_UP, MEDIAN, RESIZE, WARP, replacing

        if "cv2" not in survey.names | survey.packages:
            return Fusing()
        signs = {RESIZE: {"resize"}, CONVERT: _HSV, LOOK_UP: {"LUT"}, MEDIAN: {"medianBlur"}}
        if "cv2" in survey.packages:  # The kernel is of no use for ultralytics' warps.
            signs[WARP] = {"warpAffine"}
        return replacing(survey, signs)

    def limit_threads(self) -> None:
        cv2 = sys.modules["cv2"]
        if cv2.getNumThreads() == cv2.getNumberOfCPUs():
            cv2.setNumThreads(0)  # 1 would wait for the threads of the process that forked.


ADAPTER = OpenCV
