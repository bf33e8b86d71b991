"""Lowers each named operation to a step: a compiled routine that draws, and writes kernel calls."""

# Each module registers its operations with `lower`.
from stoker.transforms.steps import colour, crops, jitter, output, policies, resizes, warps
from stoker.transforms.steps.base import lower

__all__ = ["colour", "crops", "jitter", "lower", "output", "policies", "resizes", "warps"]
