"""`stoker.cached`: each sample of a deterministic dataset is computed once."""

import operator
import pickle
import warnings
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from torch.utils.data import Dataset, IterableDataset

from stoker.cache import values
from stoker.cache.client import Cache, make_cache
from stoker.errors import StokerError
from stoker.fallback import NotKnown
from stoker.inspection import generators
from stoker.loader.planning.protocol import ReadsBatches
from stoker.loader.transforming import transformed
from stoker.patching.pure_calls.impurity import Draws, is_alone
from stoker.patching.pure_calls.watching import watching
from stoker.reading import Reader
from stoker.resources import Resources

#: Each process makes this many of its first samples twice, if they draw random numbers.
WATCHED_SAMPLES = 16


def cached(
    dataset: Any, transform: Callable[[Any], Any] | None = None, size: int | str | None = None
) -> "Cached":
    """`dataset`, with its samples kept in memory that all workers share.

    Args:
        dataset: A map-style dataset that gives the same sample for the same key, every time.
        transform: Runs on a fresh copy of the sample at every fetch, so it may be random. It gets
            what the transform of a `PackedDataset` gets.
        size: The most memory to use, such as "8GB". By default, a share of what is free.
    """
    if isinstance(dataset, IterableDataset) or not hasattr(dataset, "__getitem__"):
        raise StokerError(
            f"cached() got a {type(dataset).__name__}, which has no keys to store samples under. "
            "Give it a map-style dataset."
        )
    if transform is not None and not callable(transform):
        raise StokerError(f"transform={transform!r} can't be called. Give a function, or None.")
    return Cached(dataset, transform, size)


class Cached(Dataset, ReadsBatches):
    def __init__(self, dataset: Any, transform: Any, size: int | str | None) -> None:
        self.dataset, self.transform = dataset, transform
        #: How many samples it has made, and how many of them drew only from a seed that they set.
        self._watched = self._self_seeded = 0
        self._held: list[Any] = []
        self._may_vary = False
        self._cache = make_cache(True if size is None else size)
        if self._cache is not None:
            self._cache.open()  # Now, so that the workers of any loader inherit it.

    def __len__(self) -> int:
        return len(self.dataset)

    def __getattr__(self, name: str) -> Any:
        """`classes`, `targets` and the like. A forwarded `__getitems__` would skip the cache."""
        if name.startswith("_") or name == "dataset":
            raise AttributeError(name)
        return getattr(self.dataset, name)

    def __getitem__(self, key: Any) -> Any:
        sample = self.dataset[key] if self._cache is None else self._kept(self._cache, key)
        return transformed(sample, self.transform)

    def batch_reader(self, resources: Resources) -> Reader:
        raise NotKnown("its samples come one at a time from stoker.cached")

    def _kept(self, cache: Cache, key: Any) -> Any:
        name = cache.private(_name_of(key))
        if (found := values.get(cache, name)) is not values.MISSING:
            return found
        made, may_keep = self._watching(key)
        if may_keep:
            values.put(cache, name, made)
        return values.deserialized(made)

    def _made(self, key: Any) -> list[bytearray]:
        sample = self.dataset[key]
        try:
            return list(map(bytearray, values.serialized(sample)))
        except (pickle.PicklingError, TypeError, AttributeError) as error:
            raise StokerError(
                f"The sample at index {key!r} can't be pickled ({error}), so it can't be cached. "
                "Return plain data, and build the rest in cached(..., transform=)."
            ) from error

    def _watching(self, key: Any) -> tuple[list[bytearray], bool]:
        """The sample, and whether it may be kept. That would freeze a random augmentation."""
        self._watched += 1
        is_early = self._watched <= WATCHED_SAMPLES
        if is_early:  # Some datasets make their generators on first use.
            self._held = [part.value for part in generators.held_generators(self.dataset)]
        draws = Draws(self._held)
        with watching(()) if is_early else nullcontext() as opened:
            made = self._made(key)
        if draws.generator() is None and not (opened and opened.has_unseeded_generator):
            return made, True
        # On a fetch thread, another thread's draws look like this sample's.
        if not is_alone() or self._self_seeded >= WATCHED_SAMPLES:
            if is_early:
                self._make_again(key, made)
            return made, True
        if self._may_vary and not is_early:
            return made, False
        with generators.preserved(*self._held):
            draws = Draws(self._held)
            self._make_again(key, made)
            seeds_itself = draws.generator() is None
        self._self_seeded += seeds_itself and not self._may_vary
        if not (seeds_itself or self._may_vary):
            self._may_vary = True
            warnings.warn(
                f"{type(self.dataset).__name__} draws random numbers at index {key!r}, so such "
                "samples are not cached. Move its random steps to cached(..., transform=).",
                stacklevel=4,
            )
        return made, seeds_itself

    def _make_again(self, key: Any, made: list[bytearray]) -> None:
        if made != self._made(key):
            raise StokerError(
                f"{type(self.dataset).__name__} gives another sample at index {key!r} each time, "
                "and caching would freeze one of them. Move its random steps to "
                "cached(..., transform=)."
            )


def _name_of(key: Any) -> bytes:
    is_scalar = isinstance(key, int | np.integer) or (torch.is_tensor(key) and key.ndim == 0)
    return b"%d" % operator.index(key) if is_scalar else b"".join(values.serialized(key))
