"""The global random generators, and those that a dataset holds."""

import pickle
import random
from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import blake2b
from typing import Any

import numpy as np
import torch

from stoker.anatomy import Part, walk

GENERATOR_TYPES = (random.Random, np.random.RandomState, np.random.Generator, torch.Generator)
GLOBAL_GENERATORS = (random, np.random, torch.default_generator)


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
        if type(state) is tuple and isinstance(state[1], np.ndarray):
            state = state[0], state[1].tolist(), *state[2:]  # NumPy reads a list ten times faster.
        generator.set_state(state)
    else:
        generator.setstate(state)


def reseed(generator: Any, seed: int) -> None:
    """Seed a generator in place, so that all who hold it see the change."""
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = type(generator.bit_generator)(seed).state
    elif isinstance(generator, torch.Generator):
        generator.manual_seed(seed)
    elif isinstance(generator, np.random.RandomState):
        generator.seed(divmod(seed, 1 << 32))
    else:
        generator.seed(seed)


def seed_globals(seed: int) -> None:
    torch.default_generator.manual_seed(seed)
    random.seed(seed)
    # NumPy and torch run the same algorithm, so the same seed would give both the same bits.
    np.random.seed((seed + (1 << 31)) % (1 << 32))


def mixed(*values: int | bytes) -> int:
    """A 63-bit seed that depends on every bit of these values."""
    return int.from_bytes(blake2b(repr(values).encode(), digest_size=8).digest()) >> 1


def fingerprint(generator: Any) -> int:
    """Equal for generators that are in the same state."""
    state = state_of(generator)
    if isinstance(state, torch.Tensor):
        state = state.numpy()
    return mixed(blake2b(pickle.dumps(state, protocol=4)).digest())


@contextmanager
def preserved(*generators: Any) -> Iterator[None]:
    """Leave the global generators of `random`, NumPy and torch, and these, as they were."""
    saved = [(g, state_of(g)) for g in (*GLOBAL_GENERATORS, *generators)]
    try:
        yield
    finally:
        for generator, state in saved:
            restore(generator, state)
