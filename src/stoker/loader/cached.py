"""`stoker.cached`: each sample of a deterministic dataset is computed once."""

import operator
import pickle
from collections.abc import Callable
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
from stoker.reading import Reader
from stoker.resources import Resources

#: Each process watches this many of its first samples for random draws.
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
        self._watched = 0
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
        made = self._watching(key) if self._watched < WATCHED_SAMPLES else self._made(key)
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

    def _watching(self, key: Any) -> list[bytearray]:
        """Caching a random augmentation would silently freeze it."""
        self._watched += 1
        held = [part.value for part in generators.held_generators(self.dataset)]
        watched = (*generators.GLOBAL_GENERATORS, *held)
        before = list(map(generators.fingerprint, watched))
        made = self._made(key)
        drew = before != list(map(generators.fingerprint, watched))
        if drew and made != self._made(key):
            raise StokerError(
                f"{type(self.dataset).__name__} gives another sample at index {key!r} each time, "
                "and caching would freeze one of them. Move its random steps to "
                "cached(..., transform=)."
            )
        return made


def _name_of(key: Any) -> bytes:
    is_scalar = isinstance(key, int | np.integer) or (torch.is_tensor(key) and key.ndim == 0)
    return b"%d" % operator.index(key) if is_scalar else b"".join(values.serialized(key))
