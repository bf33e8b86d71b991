"""Guards for a plan that stands in for workers, which see the dataset as it was at their start."""

from collections.abc import Container
from typing import Any

import numpy as np
import torch

from stoker.columns.guards import SHORT_CONTAINER, Guards
from stoker.columns.values import ARRAYS, CONTAINERS, SCALARS, check_array, is_private, numpy_view
from stoker.fallback import NotKnown, need

#: To copy an item of a list takes as long as to copy this many bytes of an array.
ITEM_BYTES = 32


class Snapshot(Guards):
    """Keeps a copy of all that the program could edit. A mapped file is live in workers too."""

    is_live = False

    def __init__(self, most_bytes: int) -> None:
        super().__init__()
        self._room = most_bytes
        #: By the id of an original or of its copy, both of them.
        self._copies: dict[int, tuple[Any, Any]] = {}

    def is_current(self) -> bool:
        return super().is_current() and all(_is_copy(*pair) for pair in self._copies.values())

    def kept(self, value: Any, made: Container[int] = ()) -> Any:
        if type(value) not in CONTAINERS | ARRAYS or id(value) in made or _is_mapped(value):
            return value
        if id(value) not in self._copies:
            is_array = type(value) in ARRAYS
            copy = self._array(value) if is_array else self._container(value, made)
            self._copies[id(value)] = self._copies[id(copy)] = value, copy
        return self._copies[id(value)][1]

    def _array(self, array: Any) -> Any:
        check_array(array)
        need(is_private(array), "another process can write to an array")
        self._spend(array.nbytes)
        return array.clone() if type(array) is torch.Tensor else array.copy("K")

    def _container(self, container: Any, made: Container[int]) -> Any:
        self._spend(len(container) * ITEM_BYTES)
        kind = type(container)
        items = container.values() if kind is dict else container
        if set(map(type, items)) <= SCALARS:
            return kind(container)
        if len(container) > SHORT_CONTAINER:
            raise NotKnown("a long list holds more than numbers and text")
        copies = [self.kept(item, made) for item in items]
        return dict(zip(container, copies, strict=True)) if kind is dict else kind(copies)

    def _spend(self, size: int) -> None:
        self._room -= size
        need(self._room >= 0, "it is too large to copy")


def _is_mapped(array: Any) -> bool:
    """Whether it lies in a file that every process sees the same."""
    while isinstance(array, np.ndarray) and isinstance(array.base, np.ndarray):
        array = array.base
    return type(array) is np.memmap and array.mode in ("r", "r+", "w+")


def _is_copy(original: Any, copy: Any) -> bool:
    if type(original) in ARRAYS:
        first, second = (numpy_view(a) if torch.is_tensor(a) else a for a in (original, copy))
        is_same = first is not None and np.array_equal(first, second)
        return is_same or (first is not None and np.array_equal(first, second, equal_nan=True))
    # The arrays and containers in it have pairs of their own.
    first, second = (
        [None if type(item) in CONTAINERS | ARRAYS else item for item in _items(each)]
        for each in (original, copy)
    )
    return len(first) == len(second) and all(a is b for a, b in zip(first, second, strict=True))


def _items(container: Any) -> Any:
    return [*container, *container.values()] if type(container) is dict else container
