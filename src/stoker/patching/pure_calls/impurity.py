"""Signs that a hit could not stand in for a call."""

import threading
from collections import UserDict
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

import numpy as np
import torch
from PIL import Image

from stoker.cache.views import byte_bounds
from stoker.inspection import generators
from stoker.patching.pure_calls.fingerprints import Describe, fingerprint

#: Arrays are looked for this deep in containers, and among this many of each one's items.
_DEPTH, _ITEMS = 3, 16


class Draws:
    """Watches the global generators, and these others, from now on."""

    def __init__(self, others: Iterable[Any] = ()) -> None:
        own = {f"a {type(it).__name__} ({number})": it for number, it in enumerate(others)}
        self._generators = generators.GLOBALS | own
        self._before = self._states()

    def generator(self) -> str | None:
        """The name of one that has been drawn from."""
        now = self._states()
        return next((it.partition(" (")[0] for it in now if now[it] != self._before[it]), None)

    def _states(self) -> dict[str, Any]:
        return {
            name: generators.comparable(generators.state_of(generator))
            for name, generator in self._generators.items()
        }


def is_alone() -> bool:
    """Whether no other fetch runs beside this one, as under `threads=`."""
    return threading.current_thread() is threading.main_thread()


def edit_mark(inputs: Any, describe: Describe | None) -> bytes | None:
    """A fingerprint that stays the same when a lazy image gets its pixels."""

    def without_pixels(value: Any) -> Any:
        if isinstance(value, Image.Image):
            return value.mode, value.size
        return describe(value) if describe else NotImplemented

    return fingerprint(inputs, without_pixels)


def shares_memory(result: Any, inputs: Any) -> bool:
    """Whether the result is or views an input, so that an edit of one would show in the other."""
    made = list(_spans(result, _DEPTH))
    given = list(_spans(inputs, _DEPTH)) if made else []
    return any(start < stop and first < end for start, end in made for first, stop in given)


def _spans(value: Any, depth: int) -> Iterator[tuple[int, int]]:
    if isinstance(value, np.ndarray):
        yield byte_bounds(value)
    elif isinstance(value, torch.Tensor):
        if value.layout == torch.strided:
            storage = value.untyped_storage()
            yield storage.data_ptr(), storage.data_ptr() + storage.nbytes()
    elif depth and isinstance(value, tuple | list | dict | UserDict):
        for each in islice(value if isinstance(value, tuple | list) else value.values(), _ITEMS):
            yield from _spans(each, depth - 1)
