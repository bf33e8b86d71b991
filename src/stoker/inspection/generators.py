"""The global random generators, and those that a dataset holds."""

import pickle
import random
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from hashlib import blake2b
from types import FunctionType
from typing import Any

import numpy as np
import torch

from stoker.inspection.datasets import Part, walk

GENERATOR_TYPES = (random.Random, np.random.RandomState, np.random.Generator, torch.Generator)
GLOBALS: dict[str, Any] = {"random": random, "numpy": np.random, "torch": torch.default_generator}
GLOBAL_GENERATORS = tuple(GLOBALS.values())
_LIBRARIES = ("builtins", "torch", "numpy", "pandas", "typing", "abc", "random")


def held_generators(root: Any, name: str = "dataset") -> list[Part]:
    """Generators that `root` holds, other than the global ones."""
    return [part for part in walk(root, name) if _is_own(part.value)]


def reachable_generators(root: Any) -> dict[str, Any]:
    """By name: those that `root` holds, and those of its classes and their modules.

    The names are keys in saved loader states.
    """
    return find_generators(walk(root), lambda module: not module.startswith(_LIBRARIES))


def find_generators(
    parts: Iterable[Part],
    is_searched: Callable[[str], bool],
    may_hold: Callable[[Any], bool] | None = None,
) -> dict[str, Any]:
    """By name: the generators among `parts`, and in their classes and those classes' modules.

    `is_searched` chooses the modules, by name. A variable of a class or a module is entered only
    if it `may_hold` generators.
    """
    found: dict[int, tuple[str, Any]] = {}
    homes: dict[Any, None] = {}
    for part in parts:
        if _is_own(part.value):
            found.setdefault(id(part.value), (part.name, part.value))
        homes[part.value if type(part.value) is FunctionType else type(part.value)] = None
    owners = [owner for home in homes for owner in getattr(home, "__mro__", [home])]
    names = filter(is_searched, dict.fromkeys(str(owner.__module__) for owner in owners))
    for owner in dict.fromkeys([*owners, *filter(None, map(sys.modules.get, names))]):
        for key, value in list(vars(owner).items()):
            if _is_own(value):
                found.setdefault(id(value), (f"{owner.__name__}.{key}", value))
            elif may_hold and may_hold(value):
                for part in held_generators(value, f"{owner.__name__}.{key}"):
                    found.setdefault(id(part.value), (part.name, part.value))
    return dict(found.values())


def _is_own(value: Any) -> bool:
    if not issubclass(type(value), GENERATOR_TYPES) or isinstance(value, random.SystemRandom):
        return False
    shared = (random.random.__self__, np.random.random.__self__, torch.default_generator)  # type: ignore[attr-defined]
    return all(value is not generator for generator in shared)


def state_of(generator: Any) -> Any:
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    if generator is np.random or isinstance(generator, np.random.RandomState):
        is_usual: Any = _bits_of(generator) is np.random.MT19937
        return generator.get_state(legacy=is_usual)
    return generator.get_state() if hasattr(generator, "get_state") else generator.getstate()


def _bits_of(legacy: Any) -> type:
    return type(np.random.get_bit_generator() if legacy is np.random else legacy._bit_generator)


def restore(generator: Any, state: Any) -> None:
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    elif isinstance(generator, torch.Generator):
        generator.set_state(torch.as_tensor(state, device="cpu"))
    elif hasattr(generator, "set_state"):
        if type(state) is tuple and isinstance(state[1], np.ndarray):
            state = state[0], state[1].tolist(), *state[2:]  # NumPy reads a list ten times faster.
        generator.set_state(state)
    else:
        generator.setstate(state)


def comparable(state: Any) -> Any:
    """A state in a form that `==` works on."""
    if type(state) is dict:
        return list(map(comparable, state.values()))
    if type(state) is tuple and type(state[0]) is str:
        return list(map(comparable, state))
    state = state.numpy() if torch.is_tensor(state) else state
    return state.tobytes() if isinstance(state, np.ndarray) else state


def same_state(generator: Any, state: Any) -> bool:
    return bool(comparable(state_of(generator)) == comparable(state))


def reseed(generator: Any, seed: int) -> None:
    """Seed a generator in place, so that all who hold it see the change."""
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = type(generator.bit_generator)(seed).state
    elif isinstance(generator, torch.Generator):
        generator.manual_seed(seed)
    elif generator is np.random or isinstance(generator, np.random.RandomState):
        if (bits := _bits_of(generator)) is np.random.MT19937:
            generator.seed(seed if seed < 1 << 32 else divmod(seed, 1 << 32))
        else:
            generator.set_state(np.random.RandomState(bits(seed)).get_state(legacy=False))
    else:
        generator.seed(seed)


def global_seeds(seed: int) -> dict[str, int]:
    # NumPy and torch run the same algorithm, so the same seed would give both the same bits.
    return {"random": seed, "numpy": (seed + (1 << 31)) % (1 << 32), "torch": seed}


def seed_globals(seed: int) -> None:
    for name, own in global_seeds(seed).items():
        reseed(GLOBALS[name], own)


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
def preserved(*generators: Any, only: Iterable[Any] | None = None) -> Iterator[None]:
    """Leave the global generators of `random`, NumPy and torch, and these, as they were.

    With `only`, just those.
    """
    kept = (*GLOBAL_GENERATORS, *generators) if only is None else only
    saved = [(generator, state_of(generator)) for generator in kept]
    try:
        yield
    finally:
        for generator, state in saved:
            restore(generator, state)


@contextmanager
def borrowing(states: dict[str, Any]) -> Iterator[None]:
    """Let these global generators go on from these states for a while, and update the states."""
    with preserved(only=[GLOBALS[name] for name in states]):
        for name, state in states.items():
            restore(GLOBALS[name], state)
        try:
            yield
        finally:
            states.update({name: state_of(GLOBALS[name]) for name in states})
