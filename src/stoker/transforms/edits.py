"""Puts the pending edits of a lazy image in front of a program."""

from functools import lru_cache

from stoker.transforms.form import Form
from stoker.transforms.operations import Edit, SetChannels
from stoker.transforms.program import Program
from stoker.transforms.steps import lower
from stoker.transforms.steps.base import Step

#: No edit's step depends on the number of channels.
_PILLOW = Form("pil", 3)


@lru_cache(maxsize=256)
def with_edits(edits: tuple[Edit, ...], program: Program) -> Program:
    steps = [*map(_step, edits), *program.steps]
    for at, edit in enumerate(edits):
        if type(edit) is SetChannels and edit.channels == 3:
            while at + 1 < len(steps) and steps[at + 1].shrinks:
                # To shrink a grey image first is a third of the work.
                steps[at], steps[at + 1], at = steps[at + 1], steps[at], at + 1
    return Program(tuple(steps), program.form, program.retouches)


def load_steps(edits: tuple[Edit, ...]) -> None:
    """Have their kernels ready. Raises NotKnown for parameters that those don't cover."""
    for edit in edits:
        _step(edit).words()


@lru_cache(maxsize=256)
def _step(edit: Edit) -> Step:
    return lower(edit, _PILLOW)
