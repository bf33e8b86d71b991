"""Turns torchvision pipelines into programs."""

from collections.abc import Sequence
from typing import Any

from stoker.loader.images.program import Form, Program
from stoker.loader.images.steps import colours, conversions, erasing, geometry, policies  # noqa: F401
from stoker.loader.images.steps.builder import Builder
from stoker.loader.plan import NotKnown


def fuse(transforms: Sequence[Any], form: Form, final: bool = False) -> tuple[Program, int, str]:
    """A program for as many of the first transforms as are known; their count; why no more.

    `final` says that no other transform follows these.
    """
    builder = Builder(form)
    for count, transform in enumerate(transforms):
        try:
            builder.take(transform)
        except NotKnown as reason:
            return builder.program(), count, str(reason)
    return builder.program(), len(transforms), ""


def fuse_whole(transform: Any, form: Form) -> Program:
    """A program for a pipeline that ends in a tensor, or NotKnown."""
    program, _, reason = fuse([] if transform is None else [transform], form)
    if reason or program.form.container not in ("tensor", "image"):
        raise NotKnown(reason or "the transform does not end in a tensor")
    return program
