"""h5py."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from stoker.adapters.base import Adapter

if TYPE_CHECKING:
    from stoker.inspection.survey import Survey
    from stoker.patching.patches import Patch


class H5py(Adapter):
    roles = {"read": "_hl/(dataset|selections)"}
    advice = {
        "slow-dataset-code": "Open the file once in each worker, on first use, and keep it open."
    }

    def caching(self, survey: "Survey") -> Sequence["Patch"]:
        from stoker.adapters.h5py import rows

        return rows.patches()


ADAPTER = H5py
