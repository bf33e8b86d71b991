"""Compares stoker's way with a library's: its first batch in a process, and a few more."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from stoker import spot_checks
from stoker.columns.comparing import is_same
from stoker.columns.guards import Guards
from stoker.fallback import Event, Fallback, NotKnown, Tally
from stoker.inspection.generators import preserved, reachable_generators

#: The library takes up to 50 times as long, so this keeps checks to a few percent of the time.
BATCHES_A_CHECK = 2_000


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
        path = self.what + self.outline
        if not spot_checks.is_due(path, spot_checks.SAMPLES_A_CHECK // BATCHES_A_CHECK):
            return self.ours(argument)
        wanted, is_stale = None, False
        try:
            got, state = self._trial(argument)
            # A snapshot can't be compared with a dataset that has been edited since.
            if got is None or (is_stale := not self.guards.is_current()):
                return got if self.drawing is None else self.ours(argument)
            wanted = self.theirs(argument)
        finally:
            if wanted is None and (self.guards.is_live or not is_stale):
                spot_checks.try_again(path)
        if is_same((got, state), (wanted, self._state())):
            return wanted
        if not self.guards.is_current():  # Another thread has edited it meanwhile.
            return got
        spot_checks.turn_off(path, self.what, "the library", "the batches differ", self.tally)
        return wanted

    def _trial(self, argument: Any) -> tuple[Any, Any]:
        if self.drawing is None:
            return self.ours(argument), None
        with preserved(*reachable_generators([self.drawing]).values()):
            return self.ours(argument), self._state()

    def _state(self) -> torch.Tensor | None:
        return None if self.drawing is None else torch.get_rng_state()


def served(
    ours: Callable[[Guards], Any], theirs: Callable[[], Any], what: str, tally: Tally
) -> Any:
    """For a stand-in: one call's result, by `ours` if that covers it."""
    checked = SpotChecked(ours, lambda _: theirs(), what, "", guards := Guards(), tally)
    return attempted(partial(checked, guards), theirs, what, Event.FUSED_CALL, tally)[0]


def attempted(
    ours: Callable[[], Any], theirs: Callable[[], Any], what: str, event: Event, tally: Tally
) -> tuple[Any, bool]:
    """The result, and whether it came from `theirs`. `ours` may give None to leave it to that."""
    try:
        result = ours()
    except Exception as error:
        missed = error.with_traceback(None)
    else:
        tally[event] += result is not None
        return (theirs(), True) if result is None else (result, False)
    result = theirs()  # If this raises too, the data is to blame.
    if isinstance(missed, Fallback | NotKnown | IndexError):
        tally.fell_back(missed)
    else:
        tally.failed(what[0].upper() + what[1:], missed)
    return result, True
