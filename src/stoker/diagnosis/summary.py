"""A loader's entry in the result of a run."""

from stoker.diagnosis import fast, hotspots, limits
from stoker.diagnosis.loop import LoopStats
from stoker.diagnosis.rule import Rule
from stoker.diagnosis.schema import Bound, LoaderSummary, RankSummary, StageTimes, Verdict


def summarise(loop: LoopStats, first: Rule | None) -> LoaderSummary:
    """`first` is the rule that gave its most important finding about speed."""
    facts, series = loop.facts, loop.loader["series"]
    ranks = sorted([loop, *loop.peers], key=lambda each: each.record["rank"] or 0)
    return {
        "dataset": facts.get("dataset"),
        "batch_size": facts.get("batch_size"),
        "num_workers": facts.get("num_workers"),
        "engine": facts.get("engine"),
        "plan": facts.get("plan"),
        "loop": facts.get("loop"),
        "name": loop.name,
        "batches": loop.batches,
        "data_wait_fraction": loop.fraction if series else None,
        "n_stalls": series["n_stalls"] if series else None,
        "verdict": _verdict(loop.fraction),
        "bound": _bound(loop, first),
        "workers_started": loop.workers,
        "on_device": series["on_device"] if series else None,
        "host_wait": series["host_wait"] if series else None,
        "wait": series["wait"] if series else None,
        "step": series["step"] if series else None,
        "epoch_starts": loop.loader["epoch_starts"],
        "overheads": loop.overheads,
        "stages": _stages(loop),
        "remarks": _remarks(loop, first) if first and loop.stages else [],
        "fast": fast.forecast(loop),
        "hot_lines": hotspots.lines(loop),
        "stacks": hotspots.stacks(loop),
        "slowest": [
            {"seconds": seconds, "index": index, "path": path}
            for seconds, index, path in loop.fetches.slowest
        ],
        "ranks": list(map(_rank, ranks)),
    }


def _stages(loop: LoopStats) -> list[StageTimes]:
    totals = loop.fetches.totals
    queued_a_cpu = None if loop.queued_share is None else totals.queued / (totals.cpu or 1)
    return [
        {
            "kind": stage.kind,
            "name": stage.name,
            "where": stage.line,
            "cpu": stage.cpu / loop.rows,
            "blocked": stage.blocked / loop.rows,
            "queued": None if queued_a_cpu is None else queued_a_cpu * stage.cpu / loop.rows,
        }
        for stage in loop.stages
    ]


def _rank(loop: LoopStats) -> RankSummary:
    return {
        "rank": loop.record["rank"],
        "batches": loop.batches,
        "data_wait_fraction": loop.fraction,
        "waits": [loop.span(start, seconds) for start, seconds in loop.loader["waits"]],
        "spans": [(w, *loop.span(start, end - start)) for w, start, end in loop.fetches.spans],
    }


def _verdict(fraction: float) -> Verdict:
    if fraction > limits.BOTTLENECK:
        return "bottleneck"
    return "significant" if fraction > limits.SIGNIFICANT else "none"


def _bound(loop: LoopStats, first: Rule | None) -> Bound | None:
    if not loop.batches:
        return None
    if loop.fraction <= limits.SIGNIFICANT:
        return "model"
    if first and first.bound:
        return first.bound
    if loop.steady_fraction <= limits.SIGNIFICANT and not first:
        return "startup"
    if not loop.costs.making:
        return None
    return "io" if loop.costs.blocked > loop.costs.cpu + loop.costs.helping else "cpu"


def _remarks(loop: LoopStats, first: Rule) -> list[str]:
    """What more workers would do."""
    costs, remarks = loop.costs, []
    if loop.is_prefetcher:
        remarks.append(
            "This wait is that of a thread that passes batches on. For the training loop's own, "
            "wrap what it iterates in stoker.watch()."
        )
    if first.blames_computing and costs.workers >= costs.cores and costs.cpu > costs.blocked:
        remarks.append("More workers won't help: the cores are full.")
    return remarks
