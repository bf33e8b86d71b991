"""Lowers each named operation to a step: a compiled routine that draws, and writes kernel calls."""

# Each module registers its operations with `lower`.
from stoker.transforms.steps import colour, crops, edits, jitter, output, policies, resizes, warps
from stoker.transforms.steps.base import lower

__all__ = ["colour", "crops", "edits", "jitter", "lower", "output", "policies", "resizes", "warps"]
