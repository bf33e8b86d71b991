"""Every random generator that a loader's code can reach."""

import random
import sys
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from stoker.inspection.datasets import walk
from stoker.inspection.generators import GENERATOR_TYPES, held_generators, state_of
from stoker.integrity.pipeline.program import is_users
from stoker.integrity.pipeline.samples import digest, fields_of

GLOBALS = {"random": random, "numpy.random": np.random, "torch": torch.default_generator}


def own_generators(dataset: Any, collate_fn: Any, *, modules: bool = True) -> dict[str, Any]:
    """Those that the dataset and `collate_fn` hold, or that their classes and modules do."""
    parts = held_generators(dataset) + held_generators(collate_fn, "collate_fn")
    if modules:
        for name, names in _namespaces(dataset, collate_fn).items():
            loose = {k: v for k, v in names.items() if _may_draw(v)}
            parts += held_generators(SimpleNamespace(**loose), name)
    found: dict[int, Any] = {}
    for part in parts:
        found.setdefault(id(part.value), part)
    return {part.name: part.value for part in found.values()}


def _may_draw(value: Any) -> bool:
    kind = type(value)
    return issubclass(kind, GENERATOR_TYPES) or kind.__module__.startswith("albumentations")


def _namespaces(*roots: Any) -> dict[str, Any]:
    spaces = {}
    for value in [*roots, *(part.value for part in walk(roots))]:
        kind = type(value)
        is_function = kind.__name__ == "function"
        module = sys.modules.get(value.__module__ if is_function else kind.__module__)
        file = getattr(module, "__file__", None)
        if module and (is_users(file) if file else module.__name__ == "__main__"):
            spaces[module.__name__] = vars(module)
            spaces[kind.__name__] = vars(kind)
    return spaces


def marks(generators: dict[str, Any]) -> dict[str, int]:
    """A digest of the state of each of these, and of the global ones."""
    return {name: _mark(state_of(g)) for name, g in (GLOBALS | generators).items()}


def _mark(state: Any) -> int:
    if isinstance(state, tuple) and isinstance(state[1], tuple):  # Python's own.
        return hash(state[1])
    if isinstance(state, dict):
        return digest(*(_mark(v) if isinstance(v, dict) else v for v in state.values()))
    return digest(*fields_of(state).values())
