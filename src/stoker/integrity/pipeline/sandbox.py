"""Runs a probe in a child that shares nothing with the user's process."""

from collections.abc import Callable
from typing import TypeVar

from stoker.integrity.pipeline import limits
from stoker.integrity.pipeline.split import ProbeResults, Split
from stoker.processes.detach import detach
from stoker.processes.errors import one_line
from stoker.processes.isolate import isolated

T = TypeVar("T")


def probe(
    what: str,
    function: Callable[[Split, ProbeResults], T],
    split: Split,
    notes: ProbeResults,
    done: list[str] | None = None,
) -> T | None:
    """Add to `notes` what `function` finds in a child. If it fails, say what went unchecked."""

    def work() -> tuple[T, ProbeResults]:
        detach(split.dataset)
        own = ProbeResults()
        return function(split, own), own

    try:
        result, own = isolated(work, limits.STUCK_SECONDS + 4 * split.seconds)
    except Exception as error:  # The user's code may raise anything.
        notes.skip(split, f"{what}, as the attempt failed ({one_line(error)})")
        return None
    notes.findings += own.findings
    notes.skipped += own.skipped
    if done is not None:
        done.append(what)
    return result
