"""Verifies one loader: compares it, times it, and builds its result."""

import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypedDict

import psutil
from torch.utils.data import DataLoader

from stoker.processes.errors import one_line
from stoker.processes.isolate import TimedOut, isolated
from stoker.verification.budget import Budget
from stoker.verification.comparison import PASSES, Difference
from stoker.verification.equivalence import EquivalenceCheck, Verdict
from stoker.verification.sides import LoaderSide
from stoker.verification.timing import Timing, time_both
from stoker.verification.traits import AppliedException, LoaderTraits, traits_of

OUT_OF_TIME = "the time limit was reached (--seconds raises it)"
OPAQUE_SHOWN = 3
#: Other work that takes this much of the machine, over this long, makes timings uncertain.
BUSY_PERCENT, BUSY_SECONDS = 40, 0.1


class BatchSeconds(TypedDict):
    torch: float | None
    stoker: float | None


@dataclass
class Outcome:
    """The result of verifying one loader. Its fields are saved under these names."""

    name: str
    same: bool | None = None
    #: Why `same` is None.
    reason: str | None = None
    difference: Difference | None = None
    #: How many batches agreed in each pass.
    compared: dict[str, int] = field(default_factory=lambda: dict.fromkeys(PASSES, 0))
    exceptions: list[AppliedException] = field(default_factory=list)
    speedup: float | None = None
    cold_speedup: float | None = None
    #: For each pass, the seconds that a batch takes on each side.
    batch_time: dict[str, BatchSeconds] | None = None
    timed_batches: int | None = None
    #: Whether each timed pass was a whole epoch.
    whole_epoch: bool | None = None
    notes: list[str] = field(default_factory=list)
    #: What really ran on stoker's side.
    explanation: list[str] = field(default_factory=list)


def verify_loader(name: str, make: Callable[[], DataLoader[Any]], budget: Budget) -> Outcome:
    side = LoaderSide(make, on_stoker=True)
    if not budget.left:
        return Outcome(name, reason=OUT_OF_TIME)
    try:
        traits = isolated(lambda: traits_of(side), budget.left / 2)
    except TimedOut:
        return Outcome(name, reason=OUT_OF_TIME)
    except Exception as error:  # The user's code may raise anything.
        return Outcome(name, reason=f"it can't be rebuilt ({one_line(error)})")
    if traits.passed_over:
        return Outcome(name, reason=f"stoker leaves it as it is, since {traits.passed_over}")
    with tempfile.TemporaryDirectory(prefix="stoker-verify-") as folder:
        verdict = EquivalenceCheck(side, traits, budget, Path(folder)).decide()
    found = verdict.comparison
    outcome = Outcome(name, verdict.same, verdict.reason, found.difference)
    outcome.compared = dict(zip(PASSES, found.batches, strict=True))
    outcome.notes = list(_notes(traits, verdict))
    if len(verdict.recordings) > 1:
        outcome.exceptions = traits.exceptions(found, verdict.applied)
        outcome.explanation = verdict.recordings[1].explanation
        if verdict.same or not verdict.recordings[1].failure:
            _try_timing(outcome, lambda: time_both(side, traits, budget, verdict.recordings))
    return outcome


def _try_timing(outcome: Outcome, measure: Callable[[], Timing | None]) -> None:
    try:
        timing, obstacle = measure(), OUT_OF_TIME
    except Exception as error:  # The user's code may raise anything.
        timing, obstacle = None, f"that failed with {one_line(error)}"
    if timing is None:
        outcome.notes.append(f"It was not timed, as {obstacle}.")
        return
    _add_timing(outcome, timing)
    if psutil.cpu_percent(BUSY_SECONDS) > BUSY_PERCENT:
        outcome.notes.append("Other work keeps this machine busy, so the times are rough.")


def _add_timing(outcome: Outcome, timing: Timing) -> None:
    theirs, ours = timing.torch, timing.stoker
    outcome.batch_time = {
        "cold": {"torch": theirs.cold, "stoker": ours.cold},
        "cached": {"torch": theirs.cached, "stoker": ours.cached},
    }
    outcome.cold_speedup = theirs.cold / ours.cold if theirs.cold and ours.cold else None
    outcome.speedup = theirs.cached / ours.cached if theirs.cached and ours.cached else None
    outcome.timed_batches, outcome.whole_epoch = timing.batches, timing.whole_epoch
    outcome.explanation = ours.explanation or outcome.explanation


def _notes(traits: LoaderTraits, verdict: Verdict) -> Iterator[str]:
    found, reference = verdict.comparison, verdict.recordings[0]
    if traits.lost_class:
        yield f"A plain loader with the same arguments stood in for your {traits.lost_class}."
    if reference.failure and len(verdict.recordings) > 1:
        yield f"torch's run ended early ({reference.failure}), so fewer batches were compared."
    if found.errors:
        first = next(step.message for step in reference.steps if step.error)
        yield f"Both raise the same type of error in place of some batches, first {first}."
    if found.opaque:
        names = ", ".join(sorted(found.opaque)[:OPAQUE_SHOWN])
        more = " and others" if len(found.opaque) > OPAQUE_SHOWN else ""
        yield f"The content of {names}{more} can't be read, so it was not compared."
