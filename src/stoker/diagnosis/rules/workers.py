"""Too few workers, or too many for the cores."""

from dataclasses import replace

from stoker import units
from stoker.diagnosis import libraries, limits
from stoker.diagnosis.loop import LoopStats
from stoker.diagnosis.model import (
    IDLE_RECEIVING_SECONDS,
    START_SECONDS,
)
from stoker.diagnosis.rule import Rule, root_cause
from stoker.findings import Finding

MOST_WORKERS = 64
QUEUED_SHARE = 0.3


def _idle_workers(loop: LoopStats) -> Finding | None:
    if not loop.idle_workers or loop.idle_workers >= loop.workers:
        return None
    busy, shards = loop.costs.workers, loop.facts.get("shards")
    gain = loop.gain(loop.costs.with_workers(loop.workers, loop.handover))
    severity = loop.severity(loop.steady_fraction) if gain >= limits.LEAST_GAIN else None
    why = f"has {units.count(shards, 'shard')}" if shards else "has fewer shards than workers"
    hints = (
        libraries.advice("idle-workers", name)
        for name in loop.classifier.calls.libraries(loop.fetches.stacks)
    )
    fix = next(filter(None, hints), "Split the data into more files, or deal out its samples.")
    return loop.finding(
        "idle-workers",
        severity or "note",
        loop.name,
        f"Only {busy} of {loop.workers} workers made any batch: the stream {why}.",
        f"Give it {loop.workers} shards or more. {fix}",
        predicted_speedup=gain,
        details={"idle_workers": loop.idle_workers, "shards": shards},
    )


def _too_few_workers(loop: LoopStats) -> Finding | None:
    costs, severity = loop.costs, loop.severity(loop.own_fraction)
    if not severity or not costs.making or not (loop.runs_on_torch or costs.workers):
        return None
    shards = loop.facts.get("shards")
    most = costs.workers if loop.idle_workers else min(MOST_WORKERS, shards or MOST_WORKERS)
    workers = costs.fewest_workers(most, loop.handover)
    after = costs.with_workers(workers, loop.handover)
    if not costs.workers:
        starting = START_SECONDS * loop.overheads["iterators"] / loop.batches
        after = replace(after, startup=starting, receiving=after.receiving + IDLE_RECEIVING_SECONDS)
    gain = loop.gain(after)
    if workers <= costs.workers or gain < 1.2:
        return None
    blocks = costs.blocked > costs.cpu
    why = "it is mostly blocked" if blocks else f"there are {costs.cores:g} cores"
    return loop.finding(
        "too-few-workers",
        severity,
        loop.name,
        f"With num_workers={costs.workers}, a batch takes {units.duration(costs.making)} to make "
        f"and {units.duration(costs.step)} to use, and {why}.",
        f"Set num_workers={workers}."
        + " First split the stream by worker, or samples will repeat."
        * (loop.facts["stream"] and not shards),
        predicted_speedup=gain,
        details={"num_workers": workers, "blocks": blocks, "keeps_up": after.keeps_up},
    )


def _importance_of_workers(finding: Finding, best_gain: float) -> float:
    """More workers are the cheapest fix, so they come first, unless they only hide slow reads."""
    gain = finding.predicted_speedup or 1
    suffice = finding.details["keeps_up"] or gain >= limits.WORKERS_SUFFICE * best_gain
    return best_gain + 1 if suffice and not finding.details["blocks"] else 0.5 * gain


def _importance_of_idle(finding: Finding, best_gain: float) -> float:
    return root_cause(finding, best_gain) if finding.severity == "warning" else 0.0


def _cores(number: float) -> str:
    return f"{number:g} core{'s' * (number != 1)}"


def _contention(loop: LoopStats) -> Finding | None:
    queued, costs, totals = loop.queued_share, loop.costs, loop.fetches.totals
    severity = loop.severity(loop.steady_fraction)
    if not severity or not loop.workers or queued is None or queued < QUEUED_SHARE:
        return None
    cores = loop.cores
    seen = f"Workers wait for a core {queued:.0%} of the time: "
    throttled = health["throttled"] if (health := loop.record["health"]) else 0
    gain = None
    if costs.cores < min(cores, loop.workers):
        seen += (
            f"all {loop.workers} are tied to {units.count(int(costs.cores), 'core')} of {cores:g}."
        )
        fix = (
            "Reset the affinity in worker_init_fn: os.sched_setaffinity(0, range(os.cpu_count()))."
        )
        gain = loop.gain(costs.with_cores(cores, loop.handover))
    elif totals.helper_cpu > limits.HELPING_SHARE * totals.cpu and loop.fetches.native_threads > 0:
        seen += f"each runs {loop.fetches.native_threads} more threads of native libraries."
        hints = (libraries.advice("cpu-contention", name) for name in loop.fetches.libraries)
        fix = " ".join([*filter(None, hints), "Set OMP_NUM_THREADS=1, for OpenMP and BLAS."])
    elif loop.workers >= 3 * cores or throttled > limits.NOTABLE * (loop.wait + loop.step):
        seen += f"{loop.workers} of them share {_cores(cores)}"
        seen += f", throttled for {units.duration(throttled)}." if throttled else "."
        fix = f"Set num_workers={costs.fewest_workers(loop.workers, 0.0)}."
    elif loop.shares_cores:  # Nothing in the script is at fault.
        severity = "note"
        who, whose = ("rank", "its ") if loop.record["local_ranks"] > 1 else ("job", "")
        seen += f"this {who} uses only {costs.on_cpu / loop.period:.1f} of {whose}{_cores(cores)}."
        fix = "Other programs use the rest. Stop them, or ask for cores that are not shared."
    else:
        return None
    return loop.finding("cpu-contention", severity, loop.name, seen, fix, predicted_speedup=gain)


RULES = (
    Rule(_idle_workers, importance=_importance_of_idle),
    Rule(_too_few_workers, importance=_importance_of_workers),
    Rule(_contention, importance=root_cause),
)
