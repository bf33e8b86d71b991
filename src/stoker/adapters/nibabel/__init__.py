"""nibabel."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from stoker.adapters.nibabel.profiling import Profiling

if TYPE_CHECKING:
    from stoker.inspection.survey import Survey
    from stoker.patching.patches import Patch


class Nibabel(Profiling):
    def caching(self, survey: "Survey") -> Sequence["Patch"]:
        from stoker.adapters.nibabel import reading

        return reading.patches()


ADAPTER = Nibabel
