"""`stoker.bench`."""

import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice, product
from numbers import Integral
from typing import Any

from stoker import machine
from stoker.api.loader_factory import LoaderFactory
from stoker.api.result import Result
from stoker.errors import StokerError
from stoker.progress import progress
from stoker.report.schema import BenchData
from stoker.tuning.trial import TrialLimits

MAX_TRIALS, MAX_WORKERS, MAX_BATCHES = 1000, 512, 10_000_000
#: With no `n_batches`, a trial ends at whichever of these comes first.
USUAL_BATCHES, USUAL_SECONDS = 100, 10.0


class BenchResult(Result[BenchData]):
    kind = "bench"


def bench(
    loader_or_factory: Any,
    num_workers: int | Iterable[int] | None = None,
    n_batches: int | None = None,
    *,
    grid: Mapping[str, Sequence[Any]] | None = None,
    **keywords: Any,
) -> BenchResult:
    """Time a loader alone under several settings, each in a process of its own.

    Args:
        loader_or_factory: A loader, a dataset, or a function that is called with `num_workers=`
            and returns a loader or an object with `.train`.
        num_workers: The counts to try. By default 0, then doubling up to the number of cores.
        n_batches: How many to time, after start-up. Short epochs are repeated. By default 100,
            or as many as fit in 10 seconds.
        grid: More arguments to vary, such as `{"batch_size": [32, 64]}`.
        **keywords: Passed to the factory, or set on the loader.
    """
    axes = {"num_workers": _counts(num_workers), **(grid or {})}
    if not 0 < (count := math.prod(map(len, axes.values()))) <= MAX_TRIALS:
        raise StokerError(f"the grid has {count:,} settings; give 1 to {MAX_TRIALS:,}")
    if n_batches is None:
        effort = TrialLimits(USUAL_BATCHES, USUAL_SECONDS)
    elif isinstance(n_batches, Integral) and 1 <= n_batches <= MAX_BATCHES:
        effort = TrialLimits(n_batches)
    else:
        raise StokerError(
            f"n_batches={n_batches!r} is not a whole number from 1 to {MAX_BATCHES:,}"
        )
    factory, trials = LoaderFactory.of(loader_or_factory, keywords), []
    with progress("Timing", count) as advance:
        for values in product(*axes.values()):
            each = dict(zip(axes, values, strict=True))
            trials.append(factory.trial(each, effort))
            advance(1)
    timed = [trial for trial in trials if trial.error is None]
    if not timed:
        raise StokerError(f"{factory.name} failed under every setting: {trials[0].error}")
    best = max(timed, key=lambda trial: trial.samples_per_second or trial.batches_per_second or 0)
    notes = [note for trial in trials for note in factory.start(trial.settings).notes]
    return BenchResult(
        {
            "target": factory.name,
            "best": best.settings,
            "chosen": trials.index(best),
            "trials": trials,
            "notes": list(dict.fromkeys(notes)),
        }
    )


def _counts(given: Any) -> list[Any]:
    if given is None:
        cores = min(machine.own_cores(), MAX_WORKERS)
        return sorted({0, cores, *(2**n for n in range(cores.bit_length()))})
    is_list = isinstance(given, Iterable) and not isinstance(given, str)
    counts = list(islice(given, MAX_TRIALS + 1)) if is_list else [given]
    for count in counts:
        if count != "auto" and not (isinstance(count, Integral) and 0 <= int(count) <= MAX_WORKERS):
            raise StokerError(f'num_workers={count!r} is not "auto" or from 0 to {MAX_WORKERS}')
    return counts
