"""Seeds each batch by itself, so that it doesn't matter who makes it, or when."""

from collections.abc import Collection
from typing import Any

import torch
import torch.distributed as dist

from stoker.randomness import fingerprint, held_generators, mixed, reseed, seed_globals

#: Odd, so that an epoch's seeds differ in the low 32 bits, which are all that torch uses.
STRIDE = 0x9E3779B97F4A7C15


def rank() -> int:
    return dist.get_rank() if dist.is_available() and dist.is_initialized() else 0


def draw_base_seed(generator: torch.Generator | None) -> int:
    """The draw that torch makes for each new iterator."""
    return int(torch.empty((), dtype=torch.int64).random_(generator=generator))


def batch_seed(epoch_seed: int, number: int) -> int:
    return (epoch_seed + number * STRIDE) % (1 << 63)


class Seeder:
    """Seeds the global generators, and those that the dataset holds."""

    def __init__(self, root: Any, shuffled: bool, trusted: Collection[int] | None = None) -> None:
        """`trusted` are the fingerprints that don't depend on the worker, if some may."""
        self.held = [part.value for part in held_generators(root)]
        prints = [fingerprint(generator) for generator in self.held]
        # Twins stay twins: people seed two generators alike to keep an image and its mask aligned.
        self._places = [prints.index(own) for own in prints]
        # People fix a generator on purpose, to get the same evaluation noise in each epoch.
        self._fixed = [
            own if not shuffled and (trusted is None or own in trusted) else None for own in prints
        ]

    def seed(self, epoch_seed: int, number: int) -> None:
        seed = batch_seed(epoch_seed, number)
        seed_globals(seed)
        for generator, place, fixed in zip(self.held, self._places, self._fixed, strict=True):
            reseed(generator, mixed(seed, place) if fixed is None else mixed(fixed, number))
