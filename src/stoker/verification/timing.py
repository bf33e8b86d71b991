"""Times both sides over the same batches, in children that store nothing."""

import math
import statistics
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import accumulate

from stoker.processes.isolate import TimedOut, isolated
from stoker.verification.budget import TIMED_SECONDS, Budget
from stoker.verification.recording import Recording, take
from stoker.verification.sides import LoaderRun, LoaderSide
from stoker.verification.traits import LoaderTraits

#: Short epochs are repeated until they have taken this share of a pass, or up to this many times.
REPEATED_SHARE, MAX_EPOCHS = 0.25, 25
#: A comparison's own times are used only if storing the batches took less than this share.
STORING_SHARE = 0.1
#: Timing both sides takes about this many times as long as recording torch's.
TIMING_COST = 4


@dataclass(frozen=True)
class PassTimes:
    """Seconds a batch."""

    cold: float | None
    cached: float
    explanation: list[str]


@dataclass(frozen=True)
class Timing:
    torch: PassTimes
    stoker: PassTimes
    #: In each pass.
    batches: int
    whole_epoch: bool


def time_both(
    side: LoaderSide, traits: LoaderTraits, budget: Budget, recordings: list[Recording]
) -> Timing | None:
    """None if time runs out.

    `recordings` are torch's and stoker's. Making stoker's has compiled the kernels.
    """
    reference, seconds = recordings[0], budget.pass_seconds(TIMED_SECONDS)
    lead = traits.workers * traits.prefetch
    is_slow = _waits(reference) > 2 * seconds
    recorded = _from_recordings(recordings, lead) if is_slow else None
    if is_slow and TIMING_COST * reference.seconds >= budget.own_left:
        if recorded:
            return recorded
        budget = replace(budget, deadline=budget.target)  # The other loaders keep their time.
    with suppress(TimedOut):
        return _measure(side, reference, budget, seconds, lead)
    return recorded


def _measure(
    side: LoaderSide, reference: Recording, budget: Budget, seconds: float, lead: int
) -> Timing:
    on_torch = replace(side, on_stoker=False)
    count, whole = len(reference.steps_in(0)) - reference.whole_epoch, reference.whole_epoch
    if not whole:  # This also reads the files once, so that neither side finds them colder.
        count, whole = isolated(lambda: _count(on_torch, seconds, lead), budget.left / 2)
    limit = None if whole else count
    theirs = isolated(lambda: _time(on_torch, limit, seconds, lead), 0.6 * budget.left)
    ours = isolated(lambda: _time(side, limit, seconds, lead), budget.left)
    return Timing(theirs, ours, count, whole)


def _count(side: LoaderSide, seconds: float, lead: int) -> tuple[int, bool]:
    """How many batches a pass has time for, and whether they are the whole epoch."""
    with side.entered() as loader:
        times, ended = _pass(side.cold(loader), None, seconds, 4 * lead)
        return len(times), ended


def _time(side: LoaderSide, limit: int | None, seconds: float, lead: int) -> PassTimes:
    with side.entered() as loader:
        _pass(side.cold(loader), 1)  # Imports, and the loading of kernels, happen once in a job.
        run = side.cold(loader)
        cold = _batch_seconds(*_pass(run, limit), lead)
        later: list[float] = []
        end = time.perf_counter() + REPEATED_SHARE * seconds
        while not later or (time.perf_counter() < end and len(later) < MAX_EPOCHS):
            if limit is not None:
                run.rewind()
            later.append(_batch_seconds(*_pass(run, limit), lead))
        lines = run.engine.explain(run.loader) if side.on_stoker else []
        return PassTimes(cold, statistics.median(later), lines)


def _pass(
    run: LoaderRun, limit: int | None, seconds: float = math.inf, least: int = 0
) -> tuple[list[float], bool]:
    """When each batch came, and whether the epoch ended.

    It goes on for `seconds` after the first batch, or up to twice that to get `least` batches.
    """
    times: list[float] = []
    start, iterator = run.start()
    while len(times) != limit:
        if isinstance(take(iterator), StopIteration):
            return times, True
        times.append(time.perf_counter() - start)
        if times[-1] - times[0] > (seconds if len(times) >= least else 2 * seconds):
            break
    return times, False


def _batch_seconds(times: list[float], whole_epoch: bool, lead: int) -> float:
    """Seconds a batch. In a part of an epoch, start-up would weigh too much, so it is left out.

    `lead` is how many batches the workers make ahead of the loop.
    """
    skipped = max(1, lead)
    if whole_epoch or len(times) < 3 * skipped:
        return times[-1] / len(times)
    count = (len(times) - skipped) // skipped * skipped  # Workers deliver in rounds.
    return (times[skipped - 1 + count] - times[skipped - 1]) / count


def _waits(recording: Recording) -> float:
    return sum(step.seconds for step in recording.steps)


def _from_recordings(recordings: list[Recording], lead: int) -> Timing | None:
    """For slow batches. The cold pass may have compiled kernels, so it gives no figure."""
    sides = []
    for recording in recordings:
        steps = [step for step in recording.steps_in(1) if not step.is_end]
        storing = sum(step.storing for step in steps)
        times = list(accumulate(step.seconds for step in steps))
        if not times or (lead and storing > STORING_SHARE * times[-1]):
            return None
        pace = _batch_seconds(times, recording.whole_epoch, lead)
        sides.append(PassTimes(None, pace, recording.explanation))
    return Timing(sides[0], sides[1], len(steps), recordings[0].whole_epoch)
