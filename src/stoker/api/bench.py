"""`stoker.bench`."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from itertools import product
from numbers import Integral
from typing import Any

from stoker import machine
from stoker.api.result import Result
from stoker.api.subject import Subject
from stoker.errors import StokerError
from stoker.progress import progress
from stoker.tuning.trial import Effort, run_trial

MAX_TRIALS = 1000


class BenchResult(Result):
    kind = "bench"


def bench(
    loader_or_factory: Any,
    num_workers: int | Iterable[int] | None = None,
    n_batches: int = 100,
    *,
    grid: Mapping[str, Sequence[Any]] | None = None,
    **keywords: Any,
) -> BenchResult:
    """Time a loader alone under several settings, each in a process of its own.

    Args:
        loader_or_factory: A loader, a dataset, or a function that is called with `num_workers=`
            and returns a loader or an object with `.train`.
        num_workers: The counts to try. By default 0, then doubling up to the number of cores.
        n_batches: How many to time, after start-up. Short epochs are repeated.
        grid: More arguments to vary, such as `{"batch_size": [32, 64]}`.
        **keywords: Passed to the factory, or set on the loader.
    """
    if num_workers is None:
        cores = machine.own_cores()
        num_workers = sorted({0, cores, *(2**n for n in range(cores.bit_length()))})
    counts = [num_workers] if isinstance(num_workers, Integral | str) else list(num_workers)  # type: ignore[arg-type]
    if not counts or not all(
        n == "auto" or (isinstance(n, Integral) and int(n) >= 0) for n in counts
    ):
        raise StokerError(f"num_workers={num_workers!r} is not a list of counts, such as [0, 2]")
    if not isinstance(n_batches, Integral) or n_batches < 1:
        raise StokerError(f"n_batches={n_batches!r} is not a whole number above 0")
    axes = {"num_workers": counts, **(grid or {})}
    settings = [dict(zip(axes, values, strict=True)) for values in product(*axes.values())]
    if not 0 < len(settings) <= MAX_TRIALS:
        raise StokerError(f"the grid has {len(settings):,} settings; give 1 to {MAX_TRIALS:,}")
    subject, trials = Subject.of(loader_or_factory, keywords), []
    with progress("Timing", len(settings)) as advance:
        for each in settings:
            trials.append(run_trial(partial(subject.make, each), each, Effort(batches=n_batches)))
            advance(1)
    timed = [trial for trial in trials if trial.error is None]
    if not timed:
        raise StokerError(f"{subject.name} failed under every setting: {trials[0].error}")
    best = max(timed, key=lambda trial: trial.samples_per_second or trial.batches_per_second or 0)
    return BenchResult(
        {
            "target": subject.name,
            "best": best.settings,
            "chosen": trials.index(best),
            "trials": trials,
        }
    )
