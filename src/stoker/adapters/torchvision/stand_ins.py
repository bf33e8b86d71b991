"""The stand-ins that fuse torchvision's work inside the user's own code."""

from collections.abc import Callable
from typing import Any

import torch

from stoker.adapters.base import Fusing
from stoker.adapters.pil import edits
from stoker.adapters.torchvision import detection, pipelines, strides
from stoker.inspection.survey import Survey
from stoker.patching import single
from stoker.patching.patches import by_name
from stoker.transforms.program import Form, Program, Scaling

#: Further pipelines are fused when they are first called.
MAX_PIPELINES = 16
_TO_TENSOR = {n: Program((), Form("tensor", n, Scaling(divisor=255))) for n in (1, 3)}


def fusing(survey: Survey, steps: dict[str, Any]) -> Fusing:
    """`steps` are torchvision's transforms that the dataset holds."""
    patches = edits.patches(survey)
    _TO_TENSOR[3].load()
    patches += by_name(
        {"torchvision.transforms.functional.to_tensor": _to_tensor}, survey.namespaces
    )
    held = [(name, step) for name, step in steps.items() if type(step) in pipelines.classes()]
    notes = [edits.NOTE] if len(held) < len(steps) else []
    inner = strides.class_names(steps.values())
    if held or "Compose" in survey.names:
        keeping = strides.patches(survey, inner)
        patches += pipelines.patches() + keeping
        notes += pipelines.prepare(dict(held[:MAX_PIPELINES]), bool(keeping))
    patches += detection.patches(survey.names | inner)
    return Fusing(patches, notes)


def _to_tensor(to_tensor: Callable[..., Any], pic: Any) -> Any:
    form = single.form_of(pic)
    if form and form.container in ("pil", "array") and torch.get_default_dtype() is torch.float32:
        made = single.run(_TO_TENSOR[form.channels], pic)
        if made is not None:
            return made
    return to_tensor(pic)
