"""h5py."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from stoker.adapters.h5py.profiling import Profiling

if TYPE_CHECKING:
    from stoker.inspection.survey import Survey
    from stoker.patching.patches import Patch


class H5py(Profiling):
    def caching(self, survey: "Survey") -> Sequence["Patch"]:
        from stoker.adapters.h5py import rows

        return rows.patches()


ADAPTER = H5py
