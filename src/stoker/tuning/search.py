"""Finds the cheapest settings that keep up. A model picks a few trials, and measurement decides."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from stoker import machine
from stoker.diagnosis.model import Costs, handover_seconds
from stoker.tuning.safety import Allowed
from stoker.tuning.trial import Effort, Trial

TRIAL_SECONDS = 0.5
MOST_WORKERS, MOST_CLIMBS = 64, 3
#: A cheaper setting wins if it is no more than this much slower.
TOLERANCE = 0.03
#: Workers persist if starting them costs this share of an epoch.
STARTUP_SHARE = 0.01
#: A deeper queue is tried if some batch takes this many times the median.
UNEVEN, DEEP_PREFETCH = 4, 8
MEMORY_SHARE = 0.7

Settings = dict[str, Any]


@dataclass
class Search:
    #: Runs a trial with these settings.
    measure: Callable[[Settings, Effort], Trial]
    allowed: Allowed
    step: float
    #: Batches in an epoch, where known.
    length: int | None
    advance: Callable[[int], None]

    def __post_init__(self) -> None:
        self.trials: list[Trial] = []
        self._effort = Effort(seconds=TRIAL_SECONDS, step=self.step)

    def run(self, settings: Settings) -> Trial:
        self.trials.append(trial := self.measure(settings, self._effort))
        self.advance(1)
        if trial.startup is not None and trial.mean_batch_time is not None:
            usual = trial.startup + trial.mean_batch_time
            patience = min(self._effort.patience, max(15.0, 30 * usual))
            self._effort = replace(self._effort, patience=patience)
        return trial

    def settings(self, workers: int, prefetch: int = 2) -> Settings:
        if not workers:
            return {"num_workers": 0}
        persistent = self.allowed.may_persist
        return {
            "num_workers": workers,
            "prefetch_factor": prefetch,
            "persistent_workers": persistent,
        }

    def period(self, trial: Trial) -> float:
        """Seconds a batch over an epoch that is not the first."""
        if trial.mean_batch_time is None or trial.startup is None:
            return math.inf
        restarts = trial.settings["num_workers"] and not trial.settings.get("persistent_workers")
        extra = trial.startup / self.length if restarts and self.length else 0.0
        return trial.mean_batch_time + extra * (not trial.includes_startup)

    def best(self, alone: Trial) -> Trial:
        """`alone` is the trial with no workers."""
        costs = alone.costs
        cores = machine.cores() / machine.local_ranks()
        model = Costs(costs["cpu"], costs["blocked"], step=self.step, cores=cores)
        most, prefetch = self._room(costs["bytes"])
        tried = {0: alone}

        def visit(workers: int) -> None:
            if 0 < workers <= most and workers not in tried and self._fits(workers, tried):
                tried[workers] = self.run(self.settings(workers, prefetch))

        keeps_up = self.step and self.period(alone) <= (1 + TOLERANCE) * self.step
        if most and not keeps_up:
            guess = model.fewest_workers(most, handover_seconds(costs["bytes"], costs["tensors"]))
            visit(guess)
            visit(_fewer(guess) if self._keeps_up(tried.get(guess)) else _more(guess, most))
            for _ in range(MOST_CLIMBS):
                leader = self._choose(tried).settings["num_workers"]
                if leader == max(tried) and not self._keeps_up(tried[leader]):
                    visit(_more(leader, most))
                elif leader == min(set(tried) - {0}, default=None):
                    visit(_fewer(leader))
        best = self._choose(tried)
        workers = best.settings["num_workers"]
        deep = workers * DEEP_PREFETCH * costs["bytes"] < MEMORY_SHARE * _buffer_room()
        if workers and deep and costs["unevenness"] > UNEVEN and not self._keeps_up(best):
            best = self._choose({0: best, 1: self.run(self.settings(workers, DEEP_PREFETCH))})
        return best

    def needs_persistence(self, trial: Trial) -> bool:
        if self.allowed.must_persist or trial.includes_startup:
            return True
        epoch = (self.length or math.inf) * self.period(trial)
        return (trial.startup or 0) > STARTUP_SHARE * epoch

    def _keeps_up(self, trial: Trial | None) -> bool:
        return trial is not None and self.period(trial) <= (
            1 + TOLERANCE
        ) * self.step + 5e-4 * bool(self.step)

    def _choose(self, tried: dict[int, Trial]) -> Trial:
        """The keys are in order of cost."""
        bar = (1 + TOLERANCE) * min(map(self.period, tried.values()))
        return next(tried[key] for key in sorted(tried) if self.period(tried[key]) <= bar)

    def _room(self, batch_bytes: float) -> tuple[int, int]:
        """The most workers, and their prefetch factor, whose batches fit in shared memory."""
        batches = int(MEMORY_SHARE * _buffer_room() / max(batch_bytes, 1)) - 1
        prefetch = 2 if batches >= 2 * machine.own_cores() else 1
        limit = MOST_WORKERS if self.allowed.most_workers is None else self.allowed.most_workers
        return max(0, min(limit, batches // prefetch)), prefetch

    def _fits(self, workers: int, tried: dict[int, Trial]) -> bool:
        known = max(key for key, trial in tried.items() if trial.peak_memory)
        added = (tried[known].peak_memory or 0) - (tried[0].peak_memory or 0)
        room = MEMORY_SHARE * machine.memory().available / machine.local_ranks()
        return added / max(known, 1) * workers < room


def _buffer_room() -> float:
    available = machine.memory().available
    return min(machine.shared_memory_free() or available, available) / machine.local_ranks()


def _more(workers: int, most: int) -> int:
    return min(most, max(workers + 1, round(1.4 * workers)))


def _fewer(workers: int) -> int:
    return min(workers - 1, round(0.75 * workers))
