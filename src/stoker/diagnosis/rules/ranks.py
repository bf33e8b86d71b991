"""What shows only when one loader is compared across ranks."""

import statistics

from stoker.diagnosis.loop import LoopStats
from stoker.diagnosis.rule import Rule, root_cause
from stoker.findings import Finding


def _other_ranks(loop: LoopStats) -> list[LoopStats]:
    has_rank = loop.record["rank"] is not None
    return [peer for peer in loop.peers if has_rank and peer.record["rank"] is not None]


def _straggler(loop: LoopStats) -> Finding | None:
    if not (others := _other_ranks(loop)):
        return None
    usual = statistics.median(other.steady_fraction for other in others)
    excess = loop.steady_fraction - usual
    if excess <= usual or not (severity := loop.severity(excess)):
        return None
    return loop.finding(
        "rank-straggler",
        severity,
        f"{loop.name} on rank {loop.record['rank']} ({loop.record['host']})",
        f"Rank {loop.record['rank']} waits {loop.fraction:.0%} of the time and the others "
        f"{usual:.0%}. They wait for it whenever gradients are shared.",
        "Look at that rank's storage, cores and share of the data.",
        predicted_speedup=1 / (1 - min(excess, 0.99)),
    )


def _before_all(finding: Finding, best_gain: float) -> float:
    """The other findings are those of the straggler, and may not hold for the other ranks."""
    return root_cause(finding, best_gain) + 1


def _uneven(loop: LoopStats) -> Finding | None:
    loops = [loop, *loop.peers]
    counts = {each.record["rank"]: each.batches for each in loops}.values()
    finished = all(each.record["complete"] and not each.record["stopped_early"] for each in loops)
    is_training = loop.facts.get("shuffled") or loop.facts.get("stream")
    if not (_other_ranks(loop) and finished and is_training) or len(set(counts)) == 1:
        return None
    return loop.finding(
        "uneven-ranks",
        "warning",
        loop.name,
        f"Ranks took from {min(counts):,} to {max(counts):,} batches. One that goes on alone "
        "waits forever for the others' gradients.",
        "Give each rank the same number of batches, as DistributedSampler does.",
    )


RULES = (
    Rule(_straggler, importance=_before_all),
    Rule(_uneven),
)
