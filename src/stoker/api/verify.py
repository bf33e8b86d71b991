"""`stoker.verify`."""

import inspect
import math
import os
import shlex
import time
from collections.abc import Callable
from functools import partial
from numbers import Real
from typing import Any

from stoker.api.loader_factory import LoaderFactory
from stoker.api.result import Result
from stoker.api.target import Target, TargetData, sources_in
from stoker.errors import StokerError
from stoker.inspection.generators import preserved
from stoker.progress import progress
from stoker.report.schema import VerifyData
from stoker.verification.budget import Budget
from stoker.verification.outcome import verify_loader

#: With Python's start and a script's set-up, that makes under a minute.
USUAL_SECONDS = 45.0


class VerifyResult(Result[VerifyData]):
    kind = "verify"


def verify(loader: Any, seconds: float | None = None) -> VerifyResult:
    """Run a loader on torch and on stoker from one seed, cold and cached, and compare them.

    The result's `same` is True, False, or None with a `reason` if they can't be compared.
    `speedup` is measured with a warm cache, and `cold_speedup` with an empty one.

    Args:
        loader: A loader (torch's or stoker's), a dataset, a data path, a holder of splits, or a
            function that returns one of these. It is left as it was.
        seconds: The time limit for all loaders together, once they are built. By default 45.
    """
    seconds = USUAL_SECONDS if seconds is None else seconds
    if not isinstance(seconds, Real) or not 0 < seconds < math.inf:
        raise StokerError(f"seconds={seconds!r} is no time limit: give a number above 0")
    with preserved():
        name, sources = _sources(loader)
    deadline, outcomes = time.monotonic() + seconds, []
    with preserved(), progress("Verifying", len(sources)) as advance:
        for done, source in enumerate(sources):
            budget = Budget.of(deadline, len(sources) - done, is_first=not done)
            outcomes.append(verify_loader(source.name, partial(_loader_of, source), budget))
            advance(1)
    # One loader that differs, or else one that is in doubt, decides for all.
    deciding = min(outcomes, key=lambda outcome: (False, None, True).index(outcome.same))
    return VerifyResult(
        {
            "target": name,
            "same": deciding.same,
            "reason": deciding.reason,
            "difference": deciding.difference,
            "speedup": outcomes[0].speedup,
            "cold_speedup": outcomes[0].cold_speedup,
            "loaders": outcomes,
        }
    )


def _sources(given: Any) -> tuple[str, list[TargetData]]:
    """A name with none of a script's arguments, and the loaders, training data first."""
    if isinstance(given, Target):
        is_module = given.text.startswith("-m ")
        name = " ".join(shlex.split(given.text)[:2]) if is_module else given.text
        return given.script.name if given.script else name, given.sources
    is_factory = inspect.isclass(given) or (callable(given) and not sources_in(given, ""))
    value = _called(given) if is_factory else given
    is_path = isinstance(value, str | os.PathLike)
    name = str(value) if is_path else type(getattr(value, "dataset", value)).__name__
    if not (sources := sources_in(value, name)):
        raise StokerError(
            f"a {type(value).__name__} is not a loader, a dataset or a function that returns one"
        )
    sources = Target(name, lambda: sources).sources
    return sources[0].name if len(sources) == 1 else name, sources


def _called(factory: Callable[..., Any]) -> Any:
    """With its own defaults, as that is the user's loader."""
    try:
        inspect.signature(factory).bind()
    except TypeError:
        return factory(num_workers=0)
    return factory()


def _loader_of(source: TargetData) -> Any:
    return LoaderFactory.of(source.dataset if source.loader is None else source.loader, {}).make({})
