"""PyAV."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from stoker.adapters.av.profiling import Profiling

if TYPE_CHECKING:
    from stoker.inspection.survey import Survey
    from stoker.patching.patches import Patch


class PyAV(Profiling):
    def caching(self, survey: "Survey") -> Sequence["Patch"]:
        from stoker.adapters.av import containers  # Imported late, as it loads torch.

        return containers.patches(survey)


ADAPTER = PyAV
