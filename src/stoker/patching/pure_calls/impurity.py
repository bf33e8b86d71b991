"""Signs that a hit could not stand in for a call."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np
import torch

from stoker.inspection import generators

#: Arrays are looked for this deep in containers, and among this many of each one's items.
_DEPTH, _ITEMS = 3, 16


class Draws:
    """Watches the global generators from now on."""

    def __init__(self) -> None:
        self._before = _states()

    def generator(self) -> str | None:
        """The name of one that has been drawn from."""
        return next((name for name, now in _states().items() if now != self._before[name]), None)


def _states() -> dict[str, Any]:
    return {
        name: generators.comparable(generators.state_of(generator))
        for name, generator in generators.GLOBALS.items()
    }


def shares_memory(result: Any, inputs: Any) -> bool:
    """Whether the result is or views an input, so that an edit of one would show in the other."""
    made = list(_spans(result, _DEPTH))
    given = list(_spans(inputs, _DEPTH)) if made else []
    return any(start < stop and first < end for start, end in made for first, stop in given)


def _spans(value: Any, depth: int) -> Iterator[tuple[int, int]]:
    if isinstance(value, np.ndarray):
        yield _byte_bounds(value)
    elif isinstance(value, torch.Tensor):
        if value.layout == torch.strided:
            storage = value.untyped_storage()
            yield storage.data_ptr(), storage.data_ptr() + storage.nbytes()
    elif depth and isinstance(value, tuple | list | dict):
        for each in islice(value.values() if isinstance(value, dict) else value, _ITEMS):
            yield from _spans(each, depth - 1)


_byte_bounds = getattr(np.lib, "array_utils", np).byte_bounds
