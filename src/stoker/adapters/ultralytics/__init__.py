"""ultralytics. Its own code makes every draw, and moves the boxes, polygons and keypoints."""

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

from stoker.adapters.base import Fusing
from stoker.adapters.ultralytics.profiling import Profiling

if TYPE_CHECKING:
    from stoker.inspection.survey import Survey
    from stoker.patching.patches import Patch

_AUGMENT = "ultralytics.data.augment"


class Ultralytics(Profiling):
    def caching(self, survey: "Survey") -> Sequence["Patch"]:
        from stoker.adapters.ultralytics import loading

        return loading.patches(survey)

    def fusing(self, survey: "Survey") -> Fusing:
        if not survey.callables_of(_AUGMENT):
            return Fusing()
        from stoker.adapters.ultralytics import formatting, mosaics

        augment = sys.modules[_AUGMENT]
        return Fusing([*formatting.patches(augment), *mosaics.patches(augment)], renders=False)


ADAPTER = Ultralytics
