"""What the training loop does between epochs, as far as its source shows."""

import re
from typing import Any

from stoker.inspection.datasets import walk
from stoker.integrity.pipeline.program import EPOCH, Statement, methods_of
from stoker.integrity.pipeline.split import Split, samplers_of
from stoker.splits import role_of

_DATASET_NAME = re.compile(r"(data|set|ds|stream)$", re.IGNORECASE)


def takes_epoch(owner: Any) -> bool:
    return callable(getattr(type(owner), "set_epoch", None))


def is_for(step: Statement, split: Split, *, sampler: bool) -> bool:
    """Whether the step's receiver could be this split's sampler, or else its dataset."""
    role = role_of(step.receiver)
    if role and split.role and (role == "train") != split.trains:
        return False
    if sampler:
        return not _DATASET_NAME.search(step.receiver)
    return not step.receiver.lower().endswith("sampler")


def sets_epoch(split: Split, *, sampler: bool) -> bool:
    """Whether the loop tells the sampler, or the dataset, of each new epoch."""
    program = split.program
    steps = program.calls("set_epoch") + program.assignments("_?epoch")
    return (sampler and program.uses_framework) or any(
        step.repeats and not step.fixed and is_for(step, split, sampler=sampler)
        for step in steps
        if step.receiver not in ("", "self", "super()")
    )


def is_renewed(split: Split, owner: Any) -> bool:
    """Whether the loop builds this object anew, or calls on it, in a way the check can't replay."""
    program = split.program
    built = program.calls(re.escape(type(owner).__name__))
    if any(step.repeats and EPOCH.search(step.value) for step in built):
        return True
    own = [re.escape(name) for name in methods_of(owner) if not name.startswith(("_", "set_epoch"))]
    calls = program.calls("|".join([*own, "shuffle", "manual_seed"]))
    return any(
        step.in_loop and step.owner != type(owner).__name__
        for step in calls
        if step.receiver not in ("", "torch")
        and (step.name in own or EPOCH.search(step.value) or step.owner is None)
    )


def start_epoch(split: Split, epoch: int) -> None:
    """Make the `set_epoch` calls that the loop makes, or may make where its source isn't found."""
    owners = []
    if sets_epoch(split, sampler=True):
        owners += samplers_of(split.loader)
    if sets_epoch(split, sampler=False) or split.program.uses_framework or not split.program.whole:
        owners += [split.dataset, *(part.value for part in walk(split.dataset))]
    for owner in filter(takes_epoch, owners):
        owner.set_epoch(epoch)
