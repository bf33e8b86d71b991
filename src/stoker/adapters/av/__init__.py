"""PyAV."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

from stoker.adapters.av.profiling import Profiling
from stoker.compat.av import abandon_converter

if TYPE_CHECKING:
    from stoker.inspection.survey import Survey
    from stoker.patching.patches import Patch


class PyAV(Profiling):
    def caching(self, survey: "Survey") -> Sequence["Patch"]:
        from stoker.adapters.av import containers  # Imported late, as it loads torch.

        return containers.patches(survey)


ADAPTER = PyAV

# Checks of cached frames, and "auto", convert frames in the training process where torch doesn't.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=abandon_converter)
