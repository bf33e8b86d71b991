"""Turns pipelines into programs. `stoker.adapters.fusing` calls these with the adapters' lookup."""

from collections.abc import Sequence
from itertools import dropwhile
from typing import Any

from stoker.fallback import NotKnown
from stoker.transforms.builder import Builder, Lookup
from stoker.transforms.form import Form
from stoker.transforms.program import Program


def fuse(
    lookup: Lookup, transforms: Sequence[Any], form: Form, final: bool = False
) -> tuple[Program, int, str]:
    """A program for the first transforms that are known, their count, and why the next is not.

    `final` says that no other transform follows these. A later step could enlarge the difference
    that an approximate step makes, so one is fused only if all that follows is in the same program
    and at most moves pixels, converts them to floats, normalises or erases.
    """
    builder, reason = Builder(lookup, form), ""
    program, count, approximate = builder.program(), 0, ""
    exact = program, count
    try:
        for transform in transforms:
            builder.add_transform(transform)
            program, count, approximate = builder.program(), count + 1, builder.approximate
            if not approximate:
                exact = program, count
    except NotKnown as error:
        reason = str(error)
    if approximate and (reason or not final or _enlarges_a_difference(program)):
        why = "it may differ by one level, which a later step could enlarge"
        return *exact, f"{approximate} is not fused: {why}"
    return program, count, reason


def _enlarges_a_difference(program: Program) -> bool:
    _, *later = dropwhile(lambda step: not step.approximate, program.steps)
    return not all(step.only_moves for step in later)


def fuse_whole(lookup: Lookup, transform: Any, form: Form) -> Program:
    """A program for a pipeline that ends in a tensor. Raises NotKnown."""
    program, _, reason = fuse(lookup, [] if transform is None else [transform], form, final=True)
    if reason or program.form.container not in ("tensor", "image"):
        raise NotKnown(reason or "the transform does not end in a tensor")
    return program
