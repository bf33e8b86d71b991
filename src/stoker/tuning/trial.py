"""Times one loader in a process of its own, so that a crash or a hang costs only the trial."""

import math
import statistics
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any, TypedDict

import psutil

from stoker import clocks
from stoker.inspection import handles
from stoker.processes.isolate import heartbeat, isolated
from stoker.record import contents
from stoker.record.fetch_stats import FetchTotals
from stoker.redaction import redact

#: A trial fails after this long with no batch. Later ones get a multiple of what others needed.
STUCK_SECONDS, MIN_TIMEOUT, TIMEOUT_FACTOR = 300.0, 15.0, 30
#: A batch or a round of batches that takes this long is a measurement by itself.
LONG_SECONDS = 1.0
#: Reading a process's memory takes 10 ms a gigabyte, so this many workers stand for all.
WORKERS_WEIGHED = 4
BLOCKS = 4
HEARTBEAT_SECONDS = 0.5

#: Keyword arguments for a loader, or for the user's function that makes one: any name may occur.
Settings = dict[str, Any]


@dataclass(frozen=True)
class TrialLimits:
    """A trial ends at this many batches or seconds, whichever comes first."""

    batches: int | None = None
    seconds: float | None = None
    #: Slept after each batch, in place of the training step.
    step: float = 0.0
    #: Seconds without a batch after which the trial fails.
    timeout: float = STUCK_SECONDS
    #: Seconds that are left out, and the least that are timed, for a loader that scales itself.
    warm_up: float = 0.0

    def after(self, trial: "Trial") -> "TrialLimits":
        """For the trials that follow this one."""
        if trial.startup is None or trial.mean_batch_time is None:
            return self
        usual = TIMEOUT_FACTOR * (trial.startup + trial.mean_batch_time)
        return replace(self, timeout=min(STUCK_SECONDS, max(MIN_TIMEOUT, usual)))


class BatchCosts(TypedDict, total=False):
    """What the tuner's model needs to know of a batch. Empty for a trial that failed."""

    #: Seconds that the loader's own process spent computing, and waiting for something else.
    cpu: float
    blocked: float
    bytes: int
    tensors: int
    #: The longest batch time over the median.
    unevenness: float


@dataclass
class Trial:
    """The measurements of one loader configuration.

    Times are in seconds. They leave out start-up, unless epochs are too short to tell it apart.
    """

    settings: Settings
    error: str | None = None
    batches: int | None = None
    mean_batch_time: float | None = None
    median_batch_time: float | None = None
    batches_per_second: float | None = None
    samples_per_second: float | None = None
    #: The standard deviation of the speed over parts of the trial, as a share of it.
    spread: float | None = None
    #: From `iter()` to the first batch.
    startup: float | None = None
    includes_startup: bool = False
    #: Proportional memory of the process and its workers, in bytes.
    peak_memory: int | None = None
    costs: BatchCosts = field(default_factory=BatchCosts)


def run_trial(make: Callable[[], Any], settings: Settings, limits: TrialLimits) -> Trial:
    def work() -> Trial:
        warnings.simplefilter("ignore")
        handles.unshare(None, handles.offsets())
        return _measure(make(), Trial(settings), limits)

    try:
        return isolated(work, limits.timeout)
    except Exception as error:  # The user's code may raise anything.
        last = [line for line in redact(str(error)).splitlines() if line.strip()][-1:]
        return Trial(settings, error=f"{type(error).__name__}: {''.join(last)}"[:300])


class _BatchTimes:
    """The seconds of a loader's batches, sorted into those that count and those that don't."""

    def __init__(self, loader: Any, limits: TrialLimits) -> None:
        workers, self._limits = int(getattr(loader, "num_workers", 0)), limits
        # Workers make their first batches side by side and ahead of time, so those are not counted.
        self._skipped = max(1, workers * (getattr(loader, "prefetch_factor", None) or 2))
        self.round_size = max(1, workers)
        self.first: float | None = None
        self.later: list[float] = []
        self.counted: list[float] = []
        self.includes_startup = False
        self._elapsed = self._spent = 0.0

    def add(self, place: int, seconds: float) -> None:
        is_warm, self._elapsed = self._elapsed >= self._limits.warm_up, self._elapsed + seconds
        if self.first is None:
            self.first = seconds
            return
        self.later.append(seconds)
        if place == 0 and not self.counted:
            self.includes_startup, self.counted, self._spent = True, [*self.later], sum(self.later)
        elif self.includes_startup or (place >= self._skipped and is_warm):
            self.counted.append(seconds)
            self._spent += seconds
        elif place == 2 * self.round_size - 1 and self._limits.seconds and not self._limits.warm_up:
            # Workers whose start was short beside a round of batches have got no lead from it.
            second = self.later[-self.round_size :]
            if sum(second) >= max(LONG_SECONDS, 0.6 * (self._elapsed - sum(second))):
                self.counted, self._spent, self._skipped = second, sum(second), self.round_size

    def are_enough(self, place: int) -> bool:
        limits, count = self._limits, len(self.counted)
        seconds = max(limits.seconds or math.inf, limits.warm_up)
        enough = count >= (limits.batches or math.inf) or self._spent >= seconds
        at_border = place == 0 if self.includes_startup else count % self.round_size == 0
        return enough and at_border and (count >= 2 or self._spent >= LONG_SECONDS)


def _measure(loader: Any, trial: Trial, limits: TrialLimits) -> Trial:
    timed, totals, beat = _BatchTimes(loader, limits), FetchTotals(), 0.0
    for place, seconds, batch in _timed(loader, limits.step):
        if timed.first is None:
            trial.startup, before = max(0.0, seconds - limits.step), clocks.read()
            contents.measure_batch(batch, totals)
        timed.add(place, seconds)
        if timed.are_enough(place):
            used = clocks.read().since(before)
            trial.peak_memory = _memory()
            break
        if (now := time.perf_counter()) > beat:
            beat = now + HEARTBEAT_SECONDS
            heartbeat()
    times, made, trial.includes_startup = timed.counted, len(timed.later), timed.includes_startup
    trial.batches, trial.median_batch_time = len(times), statistics.median(times)
    trial.mean_batch_time = mean = statistics.fmean(times)
    rows = getattr(loader, "batch_size", None) or totals.rows or None
    trial.batches_per_second, trial.samples_per_second = 1 / mean, rows and rows / mean
    trial.spread = _spread(times, timed.round_size)
    trial.costs = {
        "cpu": used.process_cpu / made,
        "blocked": max(0.0, (used.wall - used.cpu - (used.queued or 0)) / made - limits.step),
        "bytes": totals.returned_bytes,
        "tensors": totals.tensors,
        "unevenness": max(times) / trial.median_batch_time,
    }
    return trial


def _timed(loader: Any, step: float) -> Iterator[tuple[int, float, Any]]:
    """Epoch after epoch: each batch's place in its epoch, its seconds with the step, and itself."""
    last = time.perf_counter()
    while True:
        place = -1
        for place, batch in enumerate(loader):
            if step:
                time.sleep(step)
            now = time.perf_counter()
            yield place, now - last, batch
            last = now
        if place < 0:
            raise ValueError("the loader gives no batch")


def _spread(times: list[float], round_size: int) -> float | None:
    rounds = len(times) // round_size
    blocks = min(BLOCKS, rounds)
    if blocks < 2:
        return None
    ends = [rounds * block // blocks * round_size for block in range(blocks + 1)]
    means = [statistics.fmean(times[start:end]) for start, end in pairwise(ends)]
    return statistics.stdev(means) / statistics.fmean(means)


def _memory() -> int:
    """With the parent's, as the pages that they share are counted in part for each."""
    own = psutil.Process()
    workers = own.children(recursive=True)
    some = workers[:: math.ceil(len(workers) / WORKERS_WEIGHED) or 1]
    in_workers = sum(map(_proportional, some)) * len(workers) // (len(some) or 1)
    return _proportional(own.parent() or own) + _proportional(own) + in_workers


def _proportional(process: psutil.Process) -> int:
    with suppress(psutil.Error):
        info = process.memory_full_info()
        return getattr(info, "pss", info.uss)
    return 0
