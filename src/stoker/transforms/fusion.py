"""Turns torchvision pipelines into programs."""

from collections.abc import Sequence
from itertools import dropwhile
from typing import Any

from stoker.fallback import NotKnown
from stoker.transforms.program import Form, Program, Step
from stoker.transforms.steps import colours, conversions, erasing, geometry, policies  # noqa: F401
from stoker.transforms.steps.builder import Builder


def fuse(transforms: Sequence[Any], form: Form, final: bool = False) -> tuple[Program, int, str]:
    """A program for as many of the first transforms as are known; their count; why no more.

    `final` says that no other transform follows these. A later step could enlarge the difference
    that an approximate step makes, so one is fused only if all that follows is in the same program
    and at most moves pixels, converts them to floats, normalises or erases.
    """
    builder, count, reason = Builder(form), 0, ""
    exact = builder.program(), 0
    try:
        for transform in transforms:
            builder.take(transform)
            count += 1
            if not builder.approximate:
                exact = builder.program(), count
    except NotKnown as error:
        reason = str(error)
    if builder.approximate and (reason or not final or _enlarges_a_difference(builder.steps)):
        why = "it may differ by one level, which a later step could enlarge"
        return *exact, f"{builder.approximate} is not fused: {why}"
    return builder.program(), count, reason


def _enlarges_a_difference(steps: Sequence[Step]) -> bool:
    _, *later = dropwhile(lambda step: not step.approximate, steps)
    return not all(step.only_moves for step in later)


def fuse_whole(transform: Any, form: Form) -> Program:
    """A program for a pipeline that ends in a tensor, or NotKnown."""
    program, _, reason = fuse([] if transform is None else [transform], form, final=True)
    if reason or program.form.container not in ("tensor", "image"):
        raise NotKnown(reason or "the transform does not end in a tensor")
    return program
