"""From the records of a job's processes to one result."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from stoker.diagnosis import health_causes, hotspots, limits, ranks, setup_causes, work_causes
from stoker.diagnosis.loop import LoopStats
from stoker.findings import SEVERITIES, Finding

Record = Mapping[str, Any]
#: These explain why the others look slow, so they go before them.
_ROOT_CAUSES = ("rank-straggler", "cpu-contention", "per-sample-overhead")
_BOUNDS = {"slow-read": "io", "slow-transfer": "transfer", "slow-startup": "startup"}


def diagnose(each_record: Iterable[Record]) -> dict[str, Any]:
    """Modifies the records: to save memory, it drops one's detail before it reads the next."""
    by_name: dict[str, list[LoopStats]] = defaultdict(list)
    records = []
    for record in each_record:
        records.append(record)
        for loader in record["loaders"]:
            _add(by_name[loader["name"]], LoopStats(loader, record))
    groups = list(by_name.values())
    groups.sort(key=lambda loops: (loops[0].loader["aside"], -loops[0].wait))
    has_foreground = any(not loops[0].loader["aside"] for loops in groups)
    loaders, findings = [], []
    for number, loops in enumerate(groups):
        speed = _speed_findings(loops)
        if has_foreground and loops[0].loader["aside"]:
            speed = [replace(finding, severity="note") for finding in speed]
        health: dict[str, Finding] = {}
        for loop in loops:
            health = {f.kind: f for f in health_causes.causes(loop, number == 0)} | health
        findings += [*health.values(), *speed]  # A leak ends the job, and slows it on the way.
        loaders.append(_summary(loops, speed))
    return _totals([loops[0] for loops in groups if loops[0].batches]) | {
        "loaders": loaders,
        "findings": _once_each(findings),
        "stall_threshold": records[0]["stall_threshold"] if records else None,
        "complete": all(record["complete"] or record["stopped_early"] for record in records),
        "stopped_early": any(record["stopped_early"] for record in records),
        "failures": [failure for record in records for failure in record["failures"]],
        "processes": [
            {key: r[key] for key in ("rank", "host", "cores", "health")} for r in records
        ],
    }


def _add(loops: list[LoopStats], loop: LoopStats) -> None:
    """The loop that waited longest stays first. Only its batches and stacks are reported."""
    loops.append(loop)
    if len(loops) > 1:
        if loop.wait > loops[0].wait:
            loops[0], loops[-1] = loop, loops[0]
        loops[-1].drop_detail()


def _once_each(findings: Iterable[Finding]) -> list[Finding]:
    """Most severe first. Loaders that share a cause name it once."""
    first: dict[tuple[str, str], Finding] = {}
    for finding in sorted(findings, key=lambda finding: SEVERITIES.index(finding.severity)):
        first.setdefault((finding.kind, re.sub(r" \(\d+\)$", "", finding.where)), finding)
    return list(first.values())


def _totals(loops: Sequence[LoopStats]) -> dict[str, Any]:
    series = loops[0].loader["series"] if loops else None
    return {
        "data_wait_fraction": loops[0].fraction if loops else None,
        "n_stalls": series and series["n_stalls"],
        "stall_pct": series and 100 * series["n_stalls"] / series["batches"],
    }


def _speed_findings(loops: Sequence[LoopStats]) -> list[Finding]:
    loop = loops[0]
    found = [*ranks.causes(loops), *work_causes.causes(loop), *setup_causes.causes(loop)]
    best = max((finding.predicted_speedup or 1 for finding in found), default=1)

    def importance(finding: Finding) -> float:
        gain = finding.predicted_speedup or 1
        if finding.kind == "too-few-workers":  # It is the cheapest fix, but it only hides a read.
            suffices = finding.details["keeps_up"] or gain >= limits.WORKERS_SUFFICE * best
            return best + 1 if suffices and not finding.details["blocks"] else 0.5 * gain
        return best + 2 if finding.kind in _ROOT_CAUSES else gain

    found.sort(key=importance, reverse=True)
    return [replace(f, predicted_speedup=None) for f in found] if loop.is_prefetcher else found


def _summary(loops: Sequence[LoopStats], speed: Sequence[Finding]) -> dict[str, Any]:
    loop = loops[0]
    series, queued = loop.loader["series"] or {}, loop.queued_share
    wait_a_cpu = (
        None if queued is None else loop.fetches.totals.queued / (loop.fetches.totals.cpu or 1)
    )
    shown = ("dataset", "batch_size", "num_workers", "engine", "plan", "loop")
    return {key: loop.facts.get(key) for key in shown} | {
        "name": loop.name,
        "batches": loop.batches,
        "data_wait_fraction": loop.fraction if series else None,
        "n_stalls": series.get("n_stalls"),
        "verdict": _verdict(loop.fraction),
        "bound": _bound(loop, speed),
        "workers_started": loop.workers,
        "on_device": series.get("on_device"),
        "host_wait": series.get("host_wait"),
        "wait": series.get("wait"),
        "step": series.get("step"),
        "epoch_starts": loop.loader["epoch_starts"],
        "overheads": loop.overheads,
        "stages": [
            {
                "kind": stage.kind,
                "name": stage.name,
                "where": stage.line,
                "cpu": stage.cpu / loop.rows,
                "blocked": stage.blocked / loop.rows,
                "queued": None if wait_a_cpu is None else wait_a_cpu * stage.cpu / loop.rows,
            }
            for stage in loop.stages
        ],
        "remarks": _remarks(loop, speed),
        "hot_lines": hotspots.lines(loop),
        "stacks": hotspots.stacks(loop),
        "slowest": [
            dict(zip(("seconds", "index", "path"), s, strict=True)) for s in loop.fetches.slowest
        ],
        "ranks": [
            {
                "rank": each.record["rank"],
                "batches": each.batches,
                "data_wait_fraction": each.fraction,
                "waits": [each.span(start, n) for start, n in each.loader["waits"]],
                "spans": [
                    [w, *each.span(start, end - start)] for w, start, end in each.fetches.spans
                ],
            }
            for each in sorted(loops, key=lambda each: each.record["rank"] or 0)
        ],
    }


def _verdict(fraction: float) -> str:
    if fraction > limits.BOTTLENECK:
        return "bottleneck"
    return "significant" if fraction > limits.SIGNIFICANT else "none"


def _bound(loop: LoopStats, speed: Sequence[Finding]) -> str | None:
    if not loop.batches:
        return None
    if loop.fraction <= limits.SIGNIFICANT:
        return "model"
    if speed and speed[0].kind in _BOUNDS:
        return _BOUNDS[speed[0].kind]
    if loop.steady_fraction <= limits.SIGNIFICANT and not speed:
        return "startup"
    if not loop.costs.making:
        return None
    return "io" if loop.costs.blocked > loop.costs.cpu + loop.costs.helping else "cpu"


def _remarks(loop: LoopStats, speed: Sequence[Finding]) -> list[str]:
    """What more workers and stoker's own loader would do."""
    if not speed or not loop.stages:
        return []
    costs, remarks = loop.costs, []
    if loop.is_prefetcher:
        remarks.append(
            "This wait is that of a thread that passes batches on. For the training loop's own, "
            "wrap what it iterates in stoker.watch()."
        )
    full = costs.workers >= costs.cores and costs.cpu > costs.blocked
    if full and speed[0].kind in (
        "slow-decode",
        "slow-transform",
        "slow-dataset-code",
        "slow-collate",
    ):
        remarks.append("More workers won't help: the cores are full.")
    if loop.runs_on_torch:
        large = [s for s in loop.stages if s.seconds > 0.05 * costs.making and s.frame]
        fast = [s.name for s in large if s.kind == "decode" or s.is_stock]
        slow = [s.name for s in large if s.name not in fast and s.kind != "read"]
        if fast:
            remarks.append(f"stoker.DataLoader would speed up {', '.join(fast)}.")
        if slow and speed[0].kind != "per-sample-overhead":
            remarks.append(f"stoker.DataLoader would run {', '.join(slow)} as written.")
    return remarks
