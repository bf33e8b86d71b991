"""Puts the edits that a lazy image has gathered in front of a program."""

from dataclasses import replace
from functools import lru_cache
from typing import Any

from stoker.transforms.program import Program, Step
from stoker.transforms.steps import colours, geometry

#: An operation's name, and its arguments.
Edit = tuple[Any, ...]


@lru_cache(maxsize=256)
def with_edits(edits: tuple[Edit, ...], program: Program) -> Program:
    steps = [*(_step(*edit) for edit in edits), *program.steps]
    widening = _step("channels", 3)
    for at in range(len(steps) - 1):  # To shrink a grey image first is a third of the work.
        if steps[at] == widening and steps[at + 1].shrinks:
            steps[at], steps[at + 1] = steps[at + 1], widening
    return replace(program, steps=tuple(steps))


def _step(name: str, *arguments: Any) -> Step:
    if name == "resize":
        return replace(geometry.resize_step(*arguments[:-1]), repeats=arguments[-1])
    if name == "channels":
        return colours.channels_step(arguments[0], pillow=True, changes=True)
    step = geometry.crop_step(*arguments) if name == "crop" else geometry.flip_step(*arguments)
    return replace(step, repeats=False)
