"""Times one loader in a process of its own, so that a crash or a hang costs only the trial."""

import statistics
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import psutil

from stoker import clocks, handles
from stoker.isolate import heartbeat, isolated
from stoker.record import contents
from stoker.record.work import Totals

#: A trial fails after this long with no batch.
STUCK_SECONDS = 60.0
BLOCKS = 4
HEARTBEAT_SECONDS = 0.5


@dataclass(frozen=True)
class Effort:
    """A trial ends at this many batches or seconds, whichever comes first."""

    batches: int | None = None
    seconds: float | None = None
    #: Slept after each batch, in place of the training step.
    step: float = 0.0
    patience: float = STUCK_SECONDS


@dataclass
class Trial:
    """Times are in seconds.

    They leave out start-up, unless epochs are too short to tell it apart.
    """

    settings: dict[str, Any]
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
    #: What the tuner's model needs: a batch's costs in this process, and its size.
    costs: dict[str, float] = field(default_factory=dict)


def run_trial(make: Callable[[], Any], settings: dict[str, Any], effort: Effort) -> Trial:
    inherited = handles.offsets()

    def work() -> Trial:
        warnings.simplefilter("ignore")
        handles.unshare(None, inherited)
        return _measure(make(), Trial(settings), effort)

    try:
        return isolated(work, effort.patience)
    except Exception as error:  # The user's code may raise anything.
        last = [line for line in str(error).splitlines() if line.strip()][-1:]
        return Trial(settings, error=f"{type(error).__name__}: {''.join(last)}"[:300])


def _measure(loader: Any, trial: Trial, effort: Effort) -> Trial:
    workers = int(getattr(loader, "num_workers", 0))
    # Workers make their first batches side by side and ahead of time, which would flatter them.
    skipped = max(1, workers * (getattr(loader, "prefetch_factor", None) or 2))
    round_size, totals = max(1, workers), Totals()
    steady: list[float] = []
    whole: list[float] = []
    before, spent, beat = clocks.read(), 0.0, 0.0
    for place, seconds, batch in _timed(loader, effort.step):
        if trial.startup is None:
            trial.startup, before = max(0.0, seconds - effort.step), clocks.read()
            contents.weigh(batch, totals)
        else:
            whole.append(seconds)
        if place == 0 and whole and not steady:
            trial.includes_startup = True
        if place >= skipped:
            steady.append(seconds)
        times = whole if trial.includes_startup else steady
        spent += seconds * bool(times)
        enough = len(times) >= (effort.batches or 1e18) or spent >= (effort.seconds or 1e18)
        at_border = place == 0 if trial.includes_startup else len(times) % round_size == 0
        if enough and at_border and len(times) >= 2:
            used = clocks.read().since(before)
            trial.peak_memory = _memory()
            break
        if (now := time.perf_counter()) > beat:
            beat = now + HEARTBEAT_SECONDS
            heartbeat()
    trial.batches, trial.median_batch_time = len(times), statistics.median(times)
    trial.mean_batch_time = mean = statistics.fmean(times)
    rows = getattr(loader, "batch_size", None) or totals.rows or None
    trial.batches_per_second, trial.samples_per_second = 1 / mean, rows and rows / mean
    trial.spread = _spread(times, round_size)
    trial.costs = {
        "cpu": used.process_cpu / len(whole),
        "blocked": max(0.0, (used.wall - used.cpu - (used.queued or 0)) / len(whole) - effort.step),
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
    own, total = psutil.Process(), 0
    for process in (own.parent() or own, own, *own.children(recursive=True)):
        with suppress(psutil.Error):
            info = process.memory_full_info()
            total += getattr(info, "pss", info.uss)
    return total
