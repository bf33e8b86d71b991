"""The global random generators, and those that a dataset holds."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from stoker.anatomy import Part, walk

GENERATOR_TYPES = (random.Random, np.random.RandomState, np.random.Generator, torch.Generator)


def held_generators(root: Any, name: str = "dataset") -> list[Part]:
    """Generators that `root` holds, other than the global ones."""
    shared = (random.random.__self__, np.random.random.__self__, torch.default_generator)  # type: ignore[attr-defined]
    return [
        part
        for part in walk(root, name)
        if issubclass(type(part.value), GENERATOR_TYPES)
        and not isinstance(part.value, random.SystemRandom)
        and all(part.value is not generator for generator in shared)
    ]


def state_of(generator: Any) -> Any:
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    return generator.get_state() if hasattr(generator, "get_state") else generator.getstate()


def restore(generator: Any, state: Any) -> None:
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    elif hasattr(generator, "set_state"):
        generator.set_state(state)
    else:
        generator.setstate(state)


@contextmanager
def preserved(*generators: Any) -> Iterator[None]:
    """Leave the global generators of `random`, NumPy and torch, and these, as they were."""
    saved = [(g, state_of(g)) for g in (random, np.random, torch.default_generator, *generators)]
    try:
        yield
    finally:
        for generator, state in saved:
            restore(generator, state)
