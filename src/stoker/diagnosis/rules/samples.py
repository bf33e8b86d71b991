"""A few samples that are very slow, or very many that are tiny."""

from dataclasses import replace

from stoker import units
from stoker.diagnosis import limits
from stoker.diagnosis.loop import LoopStats
from stoker.diagnosis.rule import Rule, root_cause
from stoker.findings import Finding, Severity

#: Workers that make a batch in this share of a step hide their work, whatever else is waited for.
HIDDEN = 0.5
#: A sample that is quicker than this costs little but the Python around it.
TINY_SAMPLE_SECONDS = 30e-6
#: A sample is an outlier if it takes this many doublings more than the median.
OUTLIER_DOUBLINGS, OUTLIER_COUNT_SHARE, OUTLIER_TIME_SHARE = 3, 0.1, 0.4
#: By whether stoker's planner said that it would read this dataset in whole batches.
_WHOLE_BATCHES = {
    True: "Index whole batches. stoker.DataLoader does, on this dataset (try `stoker run --fast`).",
    False: "Index whole batches: define __getitems__(self, indices), with a collate_fn to match.",
    None: "Index whole batches. stoker.DataLoader does, where __getitem__ only indexes arrays.",
}


def fetch_severity(loop: LoopStats) -> Severity | None:
    """For a finding about the usual fetch. None if workers hide it, or outliers are to blame."""
    costs = loop.costs
    is_hidden = costs.making < HIDDEN * costs.step * min(costs.workers, costs.cores)
    if is_hidden or not loop.stages or _outliers(loop):
        return None
    return loop.severity(loop.own_fraction)


def has_tiny_samples(loop: LoopStats) -> bool:
    own_collate = loop.facts.get("collate") and loop.stages[0].kind == "collate"
    is_tiny = loop.costs.making / loop.rows < TINY_SAMPLE_SECONDS
    return is_tiny and loop.rows >= 4 and not own_collate


def _outliers(loop: LoopStats) -> Finding | None:
    counts, seconds = loop.fetches.sample_counts, loop.fetches.sample_seconds
    total, severity = sum(counts), loop.severity(loop.steady_fraction)
    if not total or not severity or not loop.stages:
        return None
    median = next(size for size in range(len(counts)) if 2 * sum(counts[: size + 1]) >= total)
    # Below a scheduler's time slice, a sample may only have been unlucky.
    start = max(median + OUTLIER_DOUBLINGS + 1, (16_000).bit_length() + 1)
    few, slow = sum(counts[start:]), sum(seconds[start:])
    share = slow / max(sum(seconds), loop.fetches.totals.wall)  # Quick samples are not all timed.
    # A single one may be a garbage collection.
    if not 2 <= few <= OUTLIER_COUNT_SHARE * total or share < OUTLIER_TIME_SHARE:
        return None
    costs, held = loop.costs, loop.overheads["held_up"]
    named = [
        path or key for spent, key, path in loop.fetches.slowest if spent * 1e6 >= 1 << start - 1
    ]
    return loop.finding(
        "slow-outliers",
        severity,
        loop.stages[0].where,
        f"{few:,} of {total:,} samples take {units.duration(slow / few)} each, against "
        f"{units.duration((sum(seconds) - slow) / (total - few))} for the rest: "
        f"{share:.0%} of the work."
        + f" The loop waited {units.duration(held)} while later batches were ready."
        * (held > 0),
        "Shrink or drop these samples. stoker.DataLoader, or in_order=False, works around them.",
        predicted_speedup=loop.whole_gain(costs.without(costs.cpu * share, costs.blocked * share)),
        samples=[[name] for name in named],
    )


def _per_sample(loop: LoopStats) -> Finding | None:
    costs, severity = loop.costs, fetch_severity(loop)
    if not severity or not loop.runs_on_torch:
        return None
    # Whole batches need no workers, so the time that it takes to receive them goes too.
    is_receiving = bool(costs.workers) and costs.workers * costs.receiving > costs.making
    is_known = loop.facts.get("whole_batches") and not loop.facts.get("collate")
    if not has_tiny_samples(loop) and not (is_known and is_receiving and loop.rows >= 4):
        return None
    whole = replace(costs.without(0.93 * costs.cpu, 0), workers=0, startup=0.0, sampler=0.0)
    calm = replace(whole, startup=costs.startup)
    if calm.period * limits.LEAST_GAIN > loop.own_costs.period:
        return None
    return loop.finding(
        "per-sample-overhead",
        severity,
        loop.facts.get("dataset", loop.name),
        f"A sample takes only {units.duration(costs.making / loop.rows)}, but {loop.rows:,.0f} of "
        f"them are fetched and collated one by one: {units.duration(costs.making)} a batch."
        + f" Receiving it from a worker takes {units.duration(costs.receiving)}."
        * is_receiving,
        _WHOLE_BATCHES[loop.facts.get("whole_batches")],
        predicted_speedup=loop.gain(whole),
    )


RULES = (
    Rule(_outliers),
    Rule(_per_sample, importance=root_cause),
)
