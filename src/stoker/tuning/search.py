"""Finds the cheapest settings that keep up. A model picks a few trials, and measurement decides."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

from stoker import machine
from stoker.diagnosis.model import Costs, handover_seconds
from stoker.tuning.safety import WorkerConstraints
from stoker.tuning.trial import Settings, Trial, TrialLimits

TRIAL_SECONDS = 0.5
MOST_WORKERS, MOST_CLIMBS = 64, 3
#: A cheaper setting wins if it is no more than this much slower.
TOLERANCE = 0.03
#: Workers persist if starting them costs this share of an epoch.
STARTUP_SHARE = 0.01
#: A deeper queue is tried if some batch takes this many times the median.
UNEVEN, DEEP_PREFETCH = 4, 8
#: A count is not tried if it is bound to be this many times slower than one that was.
HOPELESS = 1.25
#: A winner that was timed for this long needs no second trial.
CONVINCING_SECONDS = 1.5
MEMORY_SHARE = 0.7


@dataclass
class Search:
    """Runs trials of worker counts and prefetch factors, and keeps their results."""

    #: Runs a trial with these settings.
    measure: Callable[[Settings, TrialLimits], Trial]
    allowed: WorkerConstraints
    step: float
    #: Batches in an epoch, where known.
    length: int | None
    advance: Callable[[int], None]

    def __post_init__(self) -> None:
        self.trials: list[Trial] = []
        self._limits = TrialLimits(seconds=TRIAL_SECONDS, step=self.step)

    def run(self, settings: Settings, warm_up: float = 0.0) -> Trial:
        self.trials.append(trial := self.measure(settings, replace(self._limits, warm_up=warm_up)))
        self.advance(1)
        self._limits = self._limits.after(trial)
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
            if not 0 < workers <= most or workers in tried or not self._fits(workers, tried):
                return
            if self._may_win(workers, self._choose(tried), model.making):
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

    def confirm(self, winner: Trial, alone: Trial, before: Settings) -> tuple[Trial, Trial]:
        """The trials that stand for the settings `before`, and for the winner's."""
        if winner.settings == before:
            return winner, winner
        twin = replace(winner, settings=before)
        if winner.settings == before | {"persistent_workers": True} and not winner.includes_startup:
            return twin, winner  # They differ by a start each epoch, which was timed.
        baseline = self.run(before) if before["num_workers"] else alone
        if (winner.batches or 0) * self.period(winner) >= CONVINCING_SECONDS:
            return baseline, winner
        # The winner was picked for a good result, so its gain comes from a new trial.
        return baseline, self.run(winner.settings)

    def needs_persistence(self, trial: Trial) -> bool:
        if self.allowed.must_persist or trial.includes_startup:
            return True
        epoch = (self.length or math.inf) * self.period(trial)
        return (trial.startup or 0) > STARTUP_SHARE * epoch

    def _may_win(self, workers: int, leader: Trial, making: float) -> bool:
        """`making` is a batch's time with no workers. It may be too high, from a cold disk."""
        count, bar = leader.settings["num_workers"], HOPELESS * self.period(leader)
        if workers > count:
            return workers > (1 + TOLERANCE) * count
        return making / workers <= bar or making / count > (1 + TOLERANCE) * self.period(leader)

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
        return max(0, min(limit, batches // prefetch, self.length or limit)), prefetch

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
