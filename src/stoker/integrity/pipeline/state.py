"""State that the training process and its workers don't share."""

import ast
import re
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import torch

from stoker.inspection.datasets import attributes, walk
from stoker.integrity.pipeline.program import Statement, UserProgram, methods_of
from stoker.integrity.pipeline.split import ProbeResults, Split

_DATASET_WORD = re.compile(r"data|set\b|\bds\b|_ds\b|transform|stream", re.IGNORECASE)
_DATASET_NAME = re.compile(r"(_data|set|(^|_)ds|transform|stream)s?$", re.IGNORECASE)
_RANDOM = ("random", "rng")
_EDITS = ("shuffle", "append", "extend", "pop", "clear", "update", "sort", "remove")


def changes_between_epochs(
    dataset: Any, program: UserProgram, cautious: bool = False
) -> str | None:
    """A change that the loop makes to the dataset. If `cautious`, also one that it may make."""
    parts = list(walk(dataset))
    owners = [dataset, *(part.value for part in parts)]
    holders = program.variables | {(str(part.key), type(part.value).__name__) for part in parts}
    held = {name for owner in owners if not _is_array(owner) for name in attributes(owner)}
    for step in program.assignments(r"\w+"):
        outside = step.repeats and step.owner not in {type(owner).__name__ for owner in owners}
        if outside and step.name in held and _DATASET_WORD.search(step.receiver):
            return f"the assignment to {step.receiver}.{step.name} at {step.where}"
    for owner in {type(owner): owner for owner in owners}.values():
        for name in _mutators(owner):
            calls = [s for s in program.calls(name) if s.receiver not in ("", "self", "super()")]
            calls = [s for s in calls if cautious or _is_called_on(owner, s, holders)]
            if step := next((call for call in calls if call.repeats), None):  # type: ignore[assignment]
                return f"the call of {step.receiver}.{name}() at {step.where}"
            if cautious and not calls and not program.whole:
                return f"any call of {type(owner).__name__}.{name}()"
    return None


def _is_called_on(owner: Any, call: Statement, holders: set[tuple[str, str]]) -> bool:
    """Many objects have a `run` or an `update`, so a name of one word needs a fitting receiver."""
    if "_" in call.name:
        return True
    *path, last = re.sub(r"\[.*?\]", "", call.receiver).split(".")
    kinds = {kind for name, kind in holders if name == last}
    if type(owner).__name__ in kinds or any(map(_DATASET_NAME.search, [*path, last])):
        return True
    # A parameter, say, of which only the method's name tells.
    return not kinds and bool(re.search("shuffle|sample|epoch", call.name)) and last not in _RANDOM


def _is_array(value: Any) -> bool:
    return hasattr(type(value), "__array__")


def _mutators(owner: Any) -> Iterator[str]:
    """Public methods that change the object, and that it doesn't call itself."""
    methods = methods_of(owner)
    nodes = [node for method in methods.values() for node in ast.walk(method)]
    used = {_own_attribute(node) for node in nodes}
    for name, method in methods.items():
        if name.startswith("_") or name in used or name == "load_state_dict":
            continue
        values = [attributes(owner).get(changed) for changed in _changed_by(method)]
        if any(not (isinstance(value, torch.Tensor) and value.is_shared()) for value in values):
            yield name


def _changed_by(method: ast.FunctionDef) -> Iterator[str]:
    for node in ast.walk(method):
        touched: list[Any] = []
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
            touched = [node]
        elif isinstance(node, ast.Call) and getattr(node.func, "attr", None) in _EDITS:
            is_shuffle = node.func.attr == "shuffle"  # type: ignore[attr-defined]
            touched = node.args[:1] if is_shuffle else [node.func.value]  # type: ignore[attr-defined]
        yield from filter(None, map(_own_attribute, touched))


def _own_attribute(node: ast.AST) -> str | None:
    is_own = isinstance(node, ast.Attribute) and getattr(node.value, "id", None) == "self"
    return node.attr if is_own else None  # type: ignore[attr-defined]


def check_state(split: Split, notes: ProbeResults, keys: list[Any]) -> None:
    if not split.loader.num_workers:
        return
    if split.loader.persistent_workers:
        if change := changes_between_epochs(split.dataset, split.program):
            notes.report(
                "stale-worker-state",
                "error",
                split.place(),
                f"Persistent workers keep their first copy of the dataset, and miss {change}.",
                "Set persistent_workers=False, or keep that state in a shared tensor.",
            )
        return
    keys = keys[:12]
    if len(keys) < 6:
        return
    sizes = [_sizes(split.dataset) for key in keys if [split.dataset[key]]]
    for name in sizes[0]:
        if all(now.get(name, 0) > then[name] for then, now in pairwise(sizes)):
            notes.report(
                "stale-worker-state",
                "warning",
                split.place(),
                f"Each fetch adds to {name}, in a worker's own copy. The training process never "
                "sees that, and it is lost when the epoch ends.",
                "For a cache, use stoker.cached. Count in the loop, or in a shared tensor.",
            )
            return


def _sizes(dataset: Any) -> dict[str, int]:
    owners = {"dataset": dataset} | {p.name: p.value for p in walk(dataset) if methods_of(p.value)}
    return {
        f"{prefix}.{name}": value if isinstance(value, int) else len(value)
        for prefix, owner in owners.items()
        for name, value in attributes(owner).items()
        if type(value) is int or isinstance(value, list | dict | set)
    }
