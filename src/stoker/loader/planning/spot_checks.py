"""Compares stoker's way with a library's: its first batch in a process, and a few more."""

import os
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from stoker.columns.comparing import is_same
from stoker.columns.guards import Guards
from stoker.fallback import Fallback, Tally
from stoker.inspection.generators import preserved, reachable_generators
from stoker.transforms.spot_check import Mismatch

#: The library takes up to 50 times as long, so this keeps checks to a few percent of the time.
BATCHES_A_CHECK = 2_000

_batches_left: Counter[tuple[int, str]] = Counter()
_turned_off: set[str] = set()


@dataclass(frozen=True)
class SpotChecked:
    """Calls `ours`, which gives what `theirs` would, or None if it leaves the work to that."""

    ours: Callable[[Any], Any]
    theirs: Callable[[Any], Any]
    #: The work, for messages: "collating as DataCollatorWithPadding".
    what: str
    outline: str
    guards: Guards
    tally: Tally
    #: If both may draw, the object that may hold generators besides the global ones.
    drawing: Any = None

    def __call__(self, argument: Any) -> Any:
        key = os.getpid(), self.what + self.outline
        if key[1] in _turned_off:
            raise Fallback(f"{self.what} differed from the library")
        if _batches_left[key] > 0:
            _batches_left[key] -= 1
            return self.ours(argument)
        got, state = self._trial(argument)
        if got is None:
            return None
        # A snapshot can't be compared with a dataset that has been edited since.
        wanted = self.theirs(argument) if self.guards.is_current() else None
        _batches_left[key] = BATCHES_A_CHECK
        if wanted is None:
            return got if self.drawing is None else self.ours(argument)
        if is_same((got, state), (wanted, self._state())):
            return wanted
        if not self.guards.is_current():
            return got
        _turned_off.add(key[1])
        self.tally.failed(self.what.capitalize(), Mismatch("the library gives another batch"))
        return wanted

    def _trial(self, argument: Any) -> tuple[Any, Any]:
        if self.drawing is None:
            return self.ours(argument), None
        with preserved(*reachable_generators([self.drawing]).values()):
            return self.ours(argument), self._state()

    def _state(self) -> torch.Tensor | None:
        return None if self.drawing is None else torch.get_rng_state()
