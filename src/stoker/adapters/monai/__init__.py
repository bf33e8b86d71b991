"""MONAI."""

import inspect
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

from stoker.adapters.monai.profiling import Profiling

if TYPE_CHECKING:
    from stoker.inspection.survey import Survey
    from stoker.patching.patches import Patch

#: Of the function that runs a Compose. A release of MONAI that has others is left alone.
_PARAMETERS = "data transforms map_items unpack_items start end lazy overrides threading log_stats"


class Monai(Profiling):
    bypassed = {
        "monai.transforms.compose": "apply_transform apply_pending_transforms",
        "monai.transforms.croppad.array": "map_binary_to_indices map_classes_to_indices "
        "generate_pos_neg_label_crop_centers generate_label_classes_crop_centers",
    }
    addresses = (r"\._(applied|pending)_operations\[.*\['?id'?\]$",)

    def caching(self, survey: "Survey") -> Sequence["Patch"]:
        execute = getattr(sys.modules.get("monai.transforms.compose"), "execute_compose", None)
        if execute is None or list(inspect.signature(execute).parameters) != _PARAMETERS.split():
            return ()
        from stoker.adapters.monai import collation, crops, masks, pipelines

        return [patch for each in (pipelines, crops, masks, collation) for patch in each.patches()]


ADAPTER = Monai
