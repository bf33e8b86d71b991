"""Puts the pending edits of a lazy image in front of a program."""

from dataclasses import replace
from functools import lru_cache

from stoker.transforms.form import Form
from stoker.transforms.operations import Crop, Edit, Flip, SetChannels
from stoker.transforms.program import Program
from stoker.transforms.steps import lower
from stoker.transforms.steps.base import Step

#: No edit's step depends on the number of channels.
_PILLOW = Form("pil", 3)
_TO_RGB = lower(SetChannels(3), _PILLOW)


@lru_cache(maxsize=256)
def with_edits(edits: tuple[Edit, ...], program: Program) -> Program:
    steps = [*map(_step, edits), *program.steps]
    for at in range(len(steps) - 1):  # To shrink a grey image first is a third of the work.
        if steps[at] == _TO_RGB and steps[at + 1].shrinks:
            steps[at], steps[at + 1] = steps[at + 1], _TO_RGB
    return replace(program, steps=tuple(steps))


@lru_cache(maxsize=256)
def _step(edit: Edit) -> Step:
    """The user's code may have drawn a crop or a flip, so no result of one is cached."""
    step = lower(edit, _PILLOW)
    return replace(step, repeats=False) if isinstance(edit, Crop | Flip) else step
