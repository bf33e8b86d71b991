"""Every random generator that a loader's code can reach."""

import random
import sys
from typing import Any

import numpy as np
import torch

from stoker.adapters.registry import adapter_for
from stoker.inspection.code import is_user_file
from stoker.inspection.datasets import Part, walk
from stoker.inspection.generators import find_generators, state_of
from stoker.integrity.pipeline.samples import digest, fields_of

#: By the names that findings give them.
GLOBALS = {"random": random, "numpy.random": np.random, "torch": torch.default_generator}


def user_generators(dataset: Any, collate_fn: Any) -> dict[str, Any]:
    """Those that the dataset and `collate_fn` hold, or that their classes or user's modules do."""
    roots = Part("dataset", dataset, None, None), Part("collate_fn", collate_fn, None, None)
    parts = (part for root in roots for part in (root, *walk(root.value, root.name)))
    return find_generators(parts, _is_user_module, holds_generators)


def holds_generators(value: Any) -> bool:
    """Whether it is of a library whose objects make generators of their own."""
    adapter = adapter_for(str(type(value).__module__).partition(".")[0])
    return adapter is not None and adapter.holds_generators


def _is_user_module(name: str) -> bool:
    file = getattr(sys.modules.get(name), "__file__", None)
    return is_user_file(file) if file else name == "__main__"


def state_digests(generators: dict[str, Any]) -> dict[str, int]:
    """A digest of the state of each of these, and of the global ones."""
    return {name: _digest_of(state_of(g)) for name, g in (GLOBALS | generators).items()}


def _digest_of(state: Any) -> int:
    if isinstance(state, tuple) and isinstance(state[1], tuple):  # Python's own.
        return hash(state[1])
    if isinstance(state, dict):
        return digest(*(_digest_of(v) if isinstance(v, dict) else v for v in state.values()))
    return digest(*fields_of(state).values())
