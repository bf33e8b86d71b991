"""The generators that batches draw from: seeded as in torch, or for each batch under "auto"."""

import pickle
import random
import time
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import torch
import torch.distributed as dist

from stoker.compat.twisters import global_twisters
from stoker.inspection.generators import (
    GLOBALS,
    comparable,
    fingerprint,
    global_seeds,
    held_generators,
    mixed,
    preserved,
    reachable_generators,
    reseed,
    restore,
    state_of,
)

T = TypeVar("T")
_TORCH = torch.default_generator

#: Odd, so that an epoch's seeds differ in the low 32 bits, which are all that torch uses.
STRIDE = 0x9E3779B97F4A7C15
#: Pickled states, by the generator's name.
States = dict[str, bytes]
#: Among states, it says that the worker made some of its generators during its first batch.
LAZY = "lazy"
#: The most generators whose seeding by `worker_init_fn` counts under "auto".
MAX_ORIGINS = 256


def rank() -> int:
    return dist.get_rank() if dist.is_available() and dist.is_initialized() else 0


def draw_base_seed(generator: torch.Generator | None) -> int:
    """The draw that torch makes for each new iterator."""
    return int(torch.empty((), dtype=torch.int64, device="cpu").random_(generator=generator))


def batch_seed(epoch_seed: int, number: int) -> int:
    return (epoch_seed + number * STRIDE) % (1 << 63)


def reseed_held(root: Any, seed: int) -> set[int]:
    """Give a worker its own draws from the generators that it has copies of.

    Returns their new fingerprints.
    """
    held = [part.value for part in held_generators(root)]
    # Twins stay twins: people seed two generators alike to keep an image and its mask aligned.
    prints = list(map(fingerprint, held))
    for generator, own in zip(held, prints, strict=True):
        reseed(generator, mixed(seed, prints.index(own)))
    return set(map(fingerprint, held))


class WorkerGenerators:
    """Reports where a worker's generators stand, so that another process can go on from there."""

    def __init__(self, root: Any) -> None:
        """With no root, only the global generators count."""
        self._root = root
        self.named = GLOBALS | reachable_generators(root)
        self._last = {name: comparable(state_of(each)) for name, each in self.named.items()}
        self._bytes: dict[str, Any] = {}

    def look_again(self) -> bool:
        """Whether the dataset has made new generators, as many do when they are first used."""
        before, self.named = self.named, GLOBALS | reachable_generators(self._root)
        return any(before.get(name) is not each for name, each in self.named.items())

    def named_by(self, prints: set[int]) -> set[str]:
        """The names of those that have one of these fingerprints."""
        return {name for name, each in self.named.items() if prints and fingerprint(each) in prints}

    def changes(self) -> States:
        """The states that differ from those at the last call."""
        changed, before = {}, self._bytes
        saved = twisters.save() if (twisters := global_twisters()) else None
        self._bytes = {"random": saved[:2], "numpy": saved[2:]} if saved else {}
        for name, generator in self.named.items():
            if name in self._bytes and self._bytes[name] == before.get(name):
                continue
            state = state_of(generator)
            if (now := comparable(state)) != self._last.get(name):
                self._last[name] = now
                changed[name] = pickle.dumps(state.numpy() if torch.is_tensor(state) else state)
        return changed

    def restore(self, states: States) -> None:
        for name in self.named.keys() & states.keys():
            restore(self.named[name], pickle.loads(states[name]))
        self.changes()


class BatchSeeder:
    """Seeds each batch by itself, so that it doesn't matter who makes it, or when.

    A generator that torch would start from the same state in each epoch has an origin, which is
    that state's fingerprint. Its seeds follow from that, and not from the epoch's base seed.
    """

    def __init__(self, root: Any, shuffled: bool) -> None:
        self.named = GLOBALS | reachable_generators(root)
        self._prints = {name: fingerprint(each) for name, each in self.named.items()}
        self._origins = {
            name: own for name, own in self._prints.items() if name not in GLOBALS and not shuffled
        }
        self._find_twins()

    def after_init(self, root: Any, worker_id: int, shared: Any) -> None:
        """What `worker_init_fn` has seeded in worker 0 gives the origins for all workers.

        `shared` has a flag, which worker 0 raises once it has written them, and then the origins.
        """
        before, self.named = self._prints, GLOBALS | reachable_generators(root)
        self._prints = {name: fingerprint(each) for name, each in self.named.items()}
        names = list(self.named)[:MAX_ORIGINS]
        if worker_id == 0 and not shared[0]:
            seeded = [self._prints[n] * (self._prints[n] != before.get(n)) for n in names]
            shared[1 : 1 + len(names)] = seeded
            shared[0] = 1
        while not shared[0]:
            time.sleep(0.001)
        self._origins |= {name: own for name, own in zip(names, shared[1:], strict=False) if own}
        self._find_twins()

    def adopt(self, named: dict[str, Any]) -> None:
        """Take in the generators that the dataset has made since."""
        self._prints |= {n: fingerprint(g) for n, g in named.items() if self.named.get(n) is not g}
        self.named = named
        self._find_twins()

    def _find_twins(self) -> None:
        first = {own: name for name, own in reversed(self._prints.items())}
        self._salts = {name: mixed(first[own].encode()) for name, own in self._prints.items()}
        self._is_plain = len(self.named) == len(GLOBALS) and not self._origins

    def seed(self, epoch_seed: int, round: int, number: int) -> None:
        """`round` counts the epochs of workers that persist."""
        seed = batch_seed(epoch_seed, number)
        usual = global_seeds(seed)
        for name, generator in self.named.items():
            if name in self._origins:
                reseed(generator, mixed(self._origins[name], round, number))
            else:
                reseed(generator, usual[name] if name in usual else mixed(seed, self._salts[name]))

    def standing_in(self, make: Callable[[], T], epoch_seed: int, round: int, number: int) -> T:
        """Make a batch with a worker's draws, and none from the caller's generators."""
        twisters = global_twisters()
        if twisters is None or not self._is_plain:
            with preserved(only=self.named.values()):
                self.seed(epoch_seed, round, number)
                return make()
        # The same, in a tenth of the time.
        saved, state = twisters.save(), _TORCH.get_state()
        try:
            seeds = global_seeds(batch_seed(epoch_seed, number))
            random.seed(seeds["random"])
            np.random.seed(seeds["numpy"])
            _TORCH.manual_seed(seeds["torch"])
            return make()
        finally:
            twisters.restore(saved)
            _TORCH.set_state(state)
