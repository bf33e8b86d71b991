"""OpenCV's video frames, served from the cache."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from stoker.adapters.base import Adapter

if TYPE_CHECKING:
    from stoker.inspection.survey import Survey
    from stoker.patching.patches import Patch


class Video(Adapter):
    def caching(self, survey: "Survey") -> Sequence["Patch"]:
        from stoker.adapters.cv2 import captures  # Imported late, as it loads torch.

        return [*super().caching(survey), *captures.patches(survey)]
