"""decord."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from stoker.adapters.base import Adapter

if TYPE_CHECKING:
    from stoker.inspection.survey import Survey
    from stoker.patching.patches import Patch


class Decord(Adapter):
    roles = {"decode": ""}

    def caching(self, survey: "Survey") -> Sequence["Patch"]:
        from stoker.adapters.decord import readers  # Imported late, as it loads torch.

        return readers.patches()


ADAPTER = Decord
