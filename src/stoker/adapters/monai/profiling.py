"""MONAI, as the profiler sees it."""

import sys
from types import FrameType

from stoker.adapters.base import Adapter
from stoker.adapters.base.profiling import Hint, Saving

#: The note on a pipeline that has not reached its first random step.
FIXED = "fixed"


def _is_fixed(frame: FrameType) -> str:
    values, monai = frame.f_locals, sys.modules["monai.transforms"]
    for step in values.get("transforms", ())[values.get("start") or 0 :]:
        if isinstance(step, monai.RandomizableTrait) or not isinstance(step, monai.Transform):
            break
        if step is values.get("_transform"):
            return FIXED
    return ""


class Profiling(Adapter):
    roles = {"transform": "transforms/|apps/.*transforms"}
    plumbing = (
        "execute_compose",
        "apply_transform",
        "_apply_transform",
        "apply_transform.<locals>.<listcomp>",
    )
    notes = {"execute_compose": _is_fixed}
    reseeding = "{}.set_random_state(seed)"
    hints = (
        Hint(
            rf"^monai/.*:execute_compose {FIXED}",
            "It gives the same result in each epoch. Use monai.data.CacheDataset in place of "
            "Dataset, or PersistentDataset if that is too large for memory.",
        ),
        Hint(
            r"^monai/.*:map_(binary|classes)_to_indices",
            "Find the voxels once: put FgBgToIndicesd (or ClassesToIndicesd) before the first "
            "random step of a CacheDataset, and give the crop its keys.",
        ),
        Hint(
            r"^monai/.*:RandAffine\.get_identity_grid",
            "Give it cache_grid=True and a spatial_size, so that it builds its grid once.",
            share=0.1,
        ),
    )
    savings = (
        Saving(rf"^monai/.*:execute_compose {FIXED}", "caches", 0.02, 1.05, 5e7),
        Saving(r"^monai/.*:map_(binary|classes)_to_indices", "fuses", 0.25),
    )
