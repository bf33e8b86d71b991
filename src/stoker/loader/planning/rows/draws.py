"""Integers that `__getitem__` draws from a global generator, such as a window's start.

The functions that the user calls make the draws, in the same order, before the batch is read. As a
row may come twice in a batch, the columns are then read by their positions in it.
"""

import random
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

from stoker.columns.values import Column, Dense, Index
from stoker.compat.twisters import global_twisters
from stoker.fallback import Fallback, need
from stoker.reading import Reader, Rows

_INCLUSIVE, _TORCH = random.randint, torch.randint
_FUNCTIONS = (_INCLUSIVE, random.randrange, np.random.randint, _TORCH)
_LARGEST_BOUND = 1 << 62


def is_draw(function: Any) -> bool:
    return any(function is known for known in _FUNCTIONS)


class Draws:
    def __init__(self) -> None:
        self.calls: list[Callable[[], Any]] = []
        #: For the batch that is being read: its rows, and each sample's draws.
        self._rows: Rows = np.empty(0, np.int64)
        self._drawn: Rows = self._rows

    def key(self, example: Any) -> Index:
        return Index((), example, lambda positions: self._rows[positions])

    def column(self, function: Any, arguments: list[Any], keywords: dict[str, Any]) -> Column:
        """Its example is the least that can be drawn."""
        bounds, more = list(arguments), dict(keywords)
        size = None
        if function is _TORCH:
            size = more.pop("size") if "size" in more else bounds.pop()
            is_single = type(size) is tuple and size in ((), (1,))
            need(is_single, "it draws several numbers at once")
        is_usual = len(bounds) in (1, 2) and not more and set(map(type, bounds)) == {int}
        need(is_usual, "it draws between bounds that differ by sample, or with options")
        low, high = (0, *bounds)[-2:]
        need(-_LARGEST_BOUND < low < high < _LARGEST_BOUND, "it draws from no range, or a vast one")
        need(function is not _INCLUSIVE or len(bounds) == 2, "it raises TypeError")
        number, call = len(self.calls), partial(function, *arguments, **keywords)
        self.calls.append(call if size is None else lambda: call().item())
        if size is None:
            return Index((), low, lambda positions: self._drawn[positions, number])
        example = torch.full(size, low)
        return Dense((), example, lambda at: self._drawn[at, number].reshape(len(at), *size))

    def before(self, read: Reader) -> Reader:
        """If the read fails, the draws are taken back for the ordinary way to make them."""

        def drawing(rows: Rows) -> Any:
            if (twisters := global_twisters()) is None:
                raise Fallback("the global generators are not of the usual kind")
            saved, state = twisters.save(), torch.get_rng_state()
            try:
                drawn = [call() for _ in range(len(rows)) for call in self.calls]
                self._rows, self._drawn = rows, np.array(drawn, np.int64).reshape(len(rows), -1)
                return read(np.arange(len(rows)))
            except Exception:
                twisters.restore(saved)
                torch.set_rng_state(state)
                raise

        return drawing
