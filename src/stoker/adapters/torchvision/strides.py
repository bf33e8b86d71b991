"""Finds code whose results depend on a tensor's strides.

A fused pipeline gives contiguous planes, which are the quickest to collate. torchvision often gives
a view of interleaved pixels. Random numbers fill a tensor in the order of its memory, and by
another algorithm if it is not contiguous, so such code must get the library's own tensor.
"""

import sys
from typing import Any

import torch

from stoker.patching.patches import Patch

REASON = "the steps that give a tensor are not fused: later code may depend on its strides"
_NOISE = {"GaussianNoise", "Dropout", "rand_like", "randn_like", "randint_like"}
#: These count only in the user's own code. Libraries call them on tensors of their own.
_OWN_NOISE = {"dropout", "normal_", "uniform_", "bernoulli_", "random_", "exponential_"}
_PERMUTING = {"permute", "movedim", "moveaxis", "transpose"}
#: OpenCV draws only on contiguous, interleaved pixels.
_DRAWING = {"rectangle", "circle", "line", "ellipse", "fillPoly", "polylines", "putText"}
#: Whether each gives planes.
_CONVERSIONS = {"ToTensor": True, "MaybeToTensor": True} | dict.fromkeys(
    ("ToImage", "PILToTensor", "MaybePILToTensor", "Compose"), False
)
_SEEN = "_seen"


def patches(names: set[str], own_names: set[str]) -> list[Patch]:
    """For code with such names, one that makes `may_be_seen` true during its fetches."""
    is_drawn_on = own_names & _PERMUTING and own_names & _DRAWING
    is_seen = names & _NOISE or own_names & _OWN_NOISE or is_drawn_on
    return [Patch(sys.modules[__name__], _SEEN, True)] if is_seen else []


def may_be_seen() -> bool:
    return _SEEN in globals()


def are_planes(image: Any, steps: list[Any]) -> bool:
    """Whether the tensor that torchvision's steps make of the image has its axes in their order."""
    if isinstance(image, torch.Tensor):
        return image.is_contiguous()
    first = next((name for step in steps if (name := type(step).__name__) in _CONVERSIONS), None)
    return first is not None and _CONVERSIONS[first]
