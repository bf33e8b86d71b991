"""Finds code whose results depend on a tensor's strides.

A fused pipeline gives contiguous planes, which are the quickest to collate. torchvision often gives
a view of interleaved pixels, or of a crop. Random numbers fill a tensor in the order of its memory,
and its strides decide whether `reshape` copies, so such code must get the library's own tensor.
"""

import re
import sys
from types import CodeType
from typing import Any

import torch

from stoker.compat import bytecode
from stoker.inspection.datasets import steps_of
from stoker.inspection.survey import Survey
from stoker.patching.patches import Patch

REASON = "the steps that give a tensor are not fused: later code may depend on its strides"
_NOISE = {"GaussianNoise", "Dropout", "rand_like", "randn_like", "randint_like"}
#: These count only in the user's own code. Libraries call them on tensors of their own.
_OWN_NOISE = re.compile(
    r"\w*dropout|\w*(normal|uniform|bernoulli|random|exponential|cauchy|geometric)_"
)
_PERMUTING = {"permute", "movedim", "moveaxis", "transpose", "swapaxes", "rearrange"}
#: These refuse a permuted tensor that is not contiguous, as OpenCV does if it is to write there.
_NEEDING_ORDER = {"view", "view_as", "frombuffer"}
#: These give a view or a copy, according to the strides.
_RESHAPING = {"reshape", "reshape_as", "flatten", "ravel", "contiguous", "ascontiguousarray"}
_EDITING = re.compile(r"[a-z]\w*[a-z]_|shuffle|put|putmask|copyto|fill")
#: The shapes of lists of points and of boxes.
_NOT_IMAGES = {(-1, 2), (-1, 4), (-1, 5)}
#: Whether each gives planes.
_CONVERSIONS = {"ToTensor": True, "MaybeToTensor": True} | dict.fromkeys(
    ("ToImage", "PILToTensor", "MaybePILToTensor", "Compose"), False
)
#: Of a tensor, these give a view.
CROPS = {"RandomCrop", "CenterCrop"}
_SEEN = "_seen"


def patches(survey: Survey, step_names: set[str]) -> list[Patch]:
    """For such code, one that makes `may_be_seen` true during its fetches."""
    own = survey.own_names
    is_seen = (
        (survey.names | step_names) & _NOISE
        or any(map(_OWN_NOISE.fullmatch, own))
        or (own & _PERMUTING and (own & _NEEDING_ORDER or "cv2" in survey.packages))
        or any(map(_reshapes_and_edits, survey.own_code))
    )
    return [Patch(sys.modules[__name__], _SEEN, True)] if is_seen else []


def _reshapes_and_edits(code: CodeType) -> bool:
    names = _RESHAPING.intersection(code.co_names)
    shapes = {shape for name in names for shape in bytecode.first_constants(code, name)}
    return bool(shapes - _NOT_IMAGES) and (
        any(map(_EDITING.fullmatch, code.co_names)) or bytecode.assigns_in_place(code)
    )


def may_be_seen() -> bool:
    return _SEEN in globals()


def class_names(steps: Any) -> set[str]:
    """Of these steps, and of the steps in them."""
    inner = (class_names(steps_of(step) or ()) for step in steps)
    return {type(step).__name__ for step in steps}.union(*inner)


def are_planes(image: Any, steps: list[Any]) -> bool:
    """Whether the tensor that torchvision's steps make of the image is contiguous."""
    if isinstance(image, torch.Tensor):
        return image.is_contiguous() and not CROPS & class_names(steps)
    for at, step in enumerate(steps):
        if (name := type(step).__name__) in _CONVERSIONS:
            return _CONVERSIONS[name] and not CROPS & class_names(steps[at:])
    return False
