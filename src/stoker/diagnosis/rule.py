"""A rule: one check of a loader's record, which gives findings."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from stoker.diagnosis.loop import LoopStats
from stoker.diagnosis.schema import Bound
from stoker.findings import Finding


def by_gain(finding: Finding, best_gain: float) -> float:
    return finding.predicted_speedup or 1


def root_cause(finding: Finding, best_gain: float) -> float:
    """It explains why other things look slow, so it goes before them."""
    return best_gain + 2


class Rule(NamedTuple):
    check: Callable[[LoopStats], Finding | Iterable[Finding] | None]
    #: A rule about speed runs on the rank that waited longest. One about memory, failures or wrong
    #: data runs on every rank, and its findings come first.
    is_about_speed: bool = True
    #: The loader's `bound` if this finding comes first. Otherwise that follows from the timings.
    bound: Bound | None = None
    #: Orders the findings about speed, highest first. It also gets the best predicted gain.
    importance: Callable[[Finding, float], float] = by_gain
    #: Whether it blames computing inside a fetch, which more workers only help with free cores.
    blames_computing: bool = False

    def findings(self, loop: LoopStats) -> list[Finding]:
        found = self.check(loop)
        return [found] if isinstance(found, Finding) else list(found or ())
