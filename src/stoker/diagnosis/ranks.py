"""What shows only when one loader is compared across ranks."""

import statistics
from collections.abc import Iterator, Sequence

from stoker.diagnosis.loop import LoopStats
from stoker.findings import Finding


def causes(loops: Sequence[LoopStats]) -> Iterator[Finding]:
    """The first loop is the one that waited longest."""
    worst, others = loops[0], [loop for loop in loops[1:] if loop.record["rank"] is not None]
    if not others or worst.record["rank"] is None:
        return
    usual = statistics.median(loop.steady_fraction for loop in others)
    excess = worst.steady_fraction - usual
    if excess > usual and (severity := worst.severity(excess)):
        yield worst.finding(
            "rank-straggler",
            severity,
            f"{worst.name} on rank {worst.record['rank']} ({worst.record['host']})",
            f"Rank {worst.record['rank']} waits {worst.fraction:.0%} of the time and the others "
            f"{usual:.0%}. They wait for it whenever gradients are shared.",
            "Look at that rank's storage, cores and share of the data.",
            predicted_speedup=1 / (1 - min(excess, 0.99)),
        )
    counts = {loop.record["rank"]: loop.batches for loop in loops}
    whole = all(loop.record["complete"] and not loop.record["stopped_early"] for loop in loops)
    if (
        whole
        and len(set(counts.values())) > 1
        and (worst.facts.get("shuffled") or worst.facts.get("stream"))
    ):
        yield worst.finding(
            "uneven-ranks",
            "warning",
            worst.name,
            f"Ranks took from {min(counts.values()):,} to {max(counts.values()):,} "
            "batches. One that "
            "goes on alone waits for the others' gradients for good.",
            "Give each rank the same number of batches, as DistributedSampler does.",
        )
