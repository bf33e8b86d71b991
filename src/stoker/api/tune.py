"""`stoker.tune`."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch
from torch.utils import data

from stoker.api.loader_factory import LoaderFactory
from stoker.api.result import Result
from stoker.api.target import Target
from stoker.errors import StokerError
from stoker.integrity.pipeline.program import read_program
from stoker.progress import progress
from stoker.report.schema import TuneData
from stoker.tuning.safety import allowed_for
from stoker.tuning.search import Search
from stoker.tuning.trial import Settings, Trial, TrialLimits

USUAL_TRIALS, MAX_BATCH_SIZES = 7, 100
#: "auto" adds workers as its first batches come in.
WARM_UP_BATCHES = 2


class TuneResult(Result[TuneData]):
    kind = "tune"


def tune(
    loader: Any, step: float | None = None, *, batch_sizes: Sequence[int] = (), **keywords: Any
) -> TuneResult:
    """Find the cheapest settings that keep up with training. `.best` has torch's arguments.

    Args:
        loader: A loader, a dataset, or a factory as for `bench`. It is left as it was.
        step: The training step's seconds for one batch. Without it, the fastest settings win.
        batch_sizes: Sizes to choose from as well. A step is taken to grow with its batch.
        **keywords: Passed to the factory, or set on the loader.
    """
    if step is not None and not (isinstance(step, int | float) and 0 <= step < math.inf):
        raise StokerError(f"step={step!r} is not a number of seconds")
    if len(batch_sizes) > MAX_BATCH_SIZES:
        raise StokerError(
            f"there are {len(batch_sizes):,} batch sizes; give up to {MAX_BATCH_SIZES}"
        )
    given = LoaderFactory.of(loader, keywords)
    own = given.built()
    if not isinstance(own, data.DataLoader):
        raise StokerError(f"{given.name} gives a {type(own).__name__}, and not a DataLoader")
    if batch_sizes and own.batch_size is None:
        raise StokerError("the loader has no batch_size to choose: its sampler makes the batches")
    program = read_program(isinstance(loader, Target) and loader.script is not None)
    factory = LoaderFactory(given.name, own)
    if not (start := factory.start({"num_workers": 1})).is_possible:
        raise StokerError(f"{given.name} can't be tuned. {start.obstacle}")
    allowed = allowed_for(own, program)

    def measure(settings: Settings, effort: TrialLimits) -> Trial:
        scale = settings.get("batch_size", 0) / (own.batch_size or 1) or 1
        return factory.trial(settings, replace(effort, step=effort.step * scale))

    with progress("Tuning", USUAL_TRIALS + len(batch_sizes)) as advance:
        search = Search(measure, allowed, float(step or 0), _length(own), advance)
        alone = search.run({"num_workers": 0})
        if alone.error:
            raise StokerError(f"{given.name} fails even with no workers: {alone.error}")
        winner = search.best(alone)
        _require_success([t for t in search.trials if t is not alone], given.name, "with workers")
        before = _current(own)
        baseline, confirmed = search.confirm(winner, alone, before)
        _require_success([confirmed], given.name, "that was to confirm the best settings")
        if search.period(confirmed) > search.period(baseline) and _is_allowed(before, search):
            confirmed = baseline
        best = dict(confirmed.settings)
        if best["num_workers"] and confirmed is not baseline:
            best["persistent_workers"] &= search.needs_persistence(confirmed)
        if batch_sizes:
            sized = [search.run(best | {"batch_size": size}) for size in batch_sizes]
            _require_success(sized, given.name, "of a batch size")
            best = max(sized, key=lambda trial: trial.samples_per_second or 0).settings
        ours = search.run({"num_workers": "auto"}, WARM_UP_BATCHES * search.period(alone))
    if best.items() >= before.items():
        baseline = confirmed
    runs_as_set = not baseline.error and not (start.obstacle and own.num_workers)
    best = best | start.remedy if best["num_workers"] else best
    gain = search.period(baseline) / search.period(confirmed) if runs_as_set else None
    spreads = [trial.spread for trial in (baseline, confirmed)]
    return TuneResult(
        {
            "target": given.name,
            "step": step,
            "best": best | {"pin_memory": torch.cuda.is_available()},
            "before": before,
            "speedup": gain,
            "spread": math.hypot(*filter(None, spreads)) if any(spreads) else None,
            "keeps_up": bool(step) and search.period(confirmed) < 1.1 * (step or 0) + 1e-3,
            "stoker_speedup": None
            if ours.error or not gain
            else search.period(baseline) / (ours.mean_batch_time or 1),
            "chosen": search.trials.index(confirmed if confirmed in search.trials else winner),
            "trials": search.trials,
            "notes": [*allowed.reasons, *start.notes],
        }
    )


def _require_success(trials: list[Trial], name: str, which: str) -> None:
    """Raise if they all failed: the other trials would then win only by default."""
    if trials and all(trial.error for trial in trials):
        raise StokerError(
            f"there is no advice for {name}, as every trial {which} failed: {trials[0].error}"
        )


def _current(loader: data.DataLoader[Any]) -> Settings:
    if not loader.num_workers:
        return {"num_workers": 0}
    names = ("prefetch_factor", "persistent_workers")
    return {"num_workers": int(loader.num_workers)} | {
        name: getattr(loader, name) for name in names
    }


def _is_allowed(settings: Settings, search: Search) -> bool:
    most = search.allowed.most_workers
    persists_safely = search.allowed.may_persist or not settings.get("persistent_workers")
    return persists_safely and (most is None or settings["num_workers"] <= most)


def _length(loader: data.DataLoader[Any]) -> int | None:
    with suppress(TypeError):
        if not isinstance(loader.dataset, data.IterableDataset):
            return len(loader)
    return None
