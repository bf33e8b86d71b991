"""torchvision's Compose, fused for one image or clip at a time. Unknown steps run as written."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from stoker.adapters.fusing import fuse
from stoker.adapters.registry import adapter_for
from stoker.adapters.torchvision import strides
from stoker.adapters.torchvision.segments import Segments, segments_of
from stoker.compat import vision
from stoker.compat.vision import is_v2
from stoker.inspection.code import package_of
from stoker.patching import clips, single
from stoker.patching.patches import Patch, fetch
from stoker.transforms.program import Form

#: A pipeline that may never be used again is fused only for an image of this many pixels.
WORTH_FUSING_PIXELS = 160 * 160
_LABELS = {bool, int, float, str, type(None)}
#: Not ConvertImageDtype, which casts masks and boxes too.
_ON_IMAGES_ONLY = {
    *("ToImage", "PILToTensor", "ToTensor", "ToDtype", "Normalize"),
    *("ColorJitter", "RandomPhotometricDistort", "Grayscale", "RandomGrayscale", "GaussianBlur"),
}
_USUAL = Form("pil", 3)


def classes() -> list[type]:
    homes = ("torchvision.transforms", "torchvision.transforms.v2")
    return [sys.modules[home].Compose for home in homes if home in sys.modules]


def patches() -> list[Patch]:
    return [
        Patch(kind, "forward" if "forward" in vars(kind) else "__call__", _run)
        for kind in classes()
    ]


def _run(original: Callable[..., Any], pipeline: Any, *inputs: Any, **named: Any) -> Any:
    fetch.pipelines += 1
    try:
        return _dispatch(original, pipeline, inputs, named)
    finally:
        fetch.pipelines -= 1


def _dispatch(original: Callable[..., Any], pipeline: Any, inputs: Any, named: Any) -> Any:
    plain = not named and inputs and type(getattr(pipeline, "transforms", None)) in (list, tuple)
    if not plain or type(pipeline).__hash__ is not object.__hash__:
        return original(pipeline, *inputs, **named)
    if len(inputs) > 1 and not is_v2(pipeline):
        return original(pipeline, *inputs)
    fused = segments_of(pipeline)
    fused.uses += 1
    if fused.uses == 1 and _pixel_count(inputs[0]) < WORTH_FUSING_PIXELS:
        return original(pipeline, *inputs)
    return _with_targets(fused, inputs) if len(inputs) > 1 else _alone(fused, inputs[0])


def _pixel_count(image: Any) -> int:
    return single.pixel_count(image) or clips.pixel_count(image)


def _alone(fused: Segments, image: Any) -> Any:
    at, steps = 0, fused.steps
    while at < len(steps):
        made, count = fused.run(image, at, len(steps))
        image, at = (made, at + count) if count else (steps[at](image), at + 1)
    return image


def _with_targets(fused: Segments, inputs: Any) -> Any:
    """An image, and then labels, masks or boxes. Steps that leave those alone are fused."""
    at, steps = 0, fused.steps
    while at < len(steps):
        count = 0
        if type(inputs) is tuple and len(inputs) > 1 and (end := _reach(steps, at, *inputs)):
            made, count = fused.run(inputs[0], at, end)
        if count:
            inputs, at = (made, *vision.rebuilt(inputs[1:])), at + count
        else:
            inputs, at = steps[at](*inputs), at + 1
    return inputs


def _reach(steps: list[Any], start: int, image: Any, *targets: Any) -> int:
    """Where the steps end that would change only the image. 0 if there are none."""
    kinds = set(map(type, vision.leaves_of(targets))) - _LABELS
    home = sys.modules["torchvision.tv_tensors"]
    if not kinds <= {torch.Tensor, home.Mask, home.BoundingBoxes}:
        return 0
    if torch.Tensor in kinds and type(image) is np.ndarray:  # v2 takes the tensor for the image.
        return 0
    end = start
    while end < len(steps) and is_v2(steps[end]):
        if kinds and type(steps[end]).__name__ not in _ON_IMAGES_ONLY:
            break
        end += 1
    return end if end > start else 0


def prepare(pipelines: dict[str, Any], keeps_strides: bool) -> list[str]:
    """Load the kernels now, so that forked workers inherit them. Returns notes for `explain()`."""
    notes = []
    for name, pipeline in pipelines.items():
        if type(pipeline.transforms) in (list, tuple):
            notes += _prepare(name.removeprefix("dataset."), segments_of(pipeline), keeps_strides)
    if not pipelines:
        v1 = sys.modules.get("torchvision.transforms")
        usual = [v1.RandomResizedCrop(8), v1.RandomHorizontalFlip(), v1.ToTensor()] if v1 else []
        fuse(usual, _USUAL)[0].load()
    return notes


def _prepare(name: str, fused: Segments, keeps_strides: bool) -> list[str]:
    fused.uses += 1
    keeps_strides = keeps_strides and not strides.are_planes(None, fused.steps)
    starts = (_USUAL, Form("array", 3), Form("tensor", 3))
    form: Form | None = max(starts, key=lambda start: fused.segment(0, start)[1])
    at, known, reasons = 0, 0, []
    while at < len(fused.steps) and form:
        program, count, reason = fused.segment(at, form, None, keeps_strides)
        if program:
            program.load()
            form, known = program.form, known + count
        if reason and form.container == "pil" and _edits_lazily(fused.steps[at + count]):
            known += 1
        elif reason:
            reasons.append(f"In {name}, {reason}.")
        is_last = form.scaling or reason == strides.REASON
        at, form = at + count + 1, None if is_last else form
    return [f"{known} of the {len(fused.steps)} steps of {name} are fused.", *reasons]


def _edits_lazily(step: Any) -> bool:
    adapter = adapter_for(package_of(step))
    return adapter is not None and type(step).__name__ in adapter.lazy_transforms
