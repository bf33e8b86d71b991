"""From the records of a job's processes to one result."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from stoker.diagnosis.loop import LoopStats
from stoker.diagnosis.rule import Rule
from stoker.diagnosis.rules import all_rules
from stoker.diagnosis.schema import RunData
from stoker.diagnosis.summary import summarise
from stoker.findings import SEVERITIES, Finding
from stoker.record.schema import Record


def diagnose(each_record: Iterable[Record]) -> RunData:
    """Modifies the records: to save memory, it drops one's detail before it reads the next."""
    by_name: dict[str, list[LoopStats]] = defaultdict(list)
    records = []
    for record in each_record:
        records.append(record)
        for loader in record["loaders"]:
            _add(by_name[loader["name"]], LoopStats(loader, record))
    groups = sorted(by_name.values(), key=lambda loops: (_standing(loops[0]), -loops[0].wait))
    loaders, findings = [], []
    for loops in groups:
        for each in loops:
            each.is_main = loops is groups[0]
        loop, loops[0].peers = loops[0], loops[1:]
        first_rule, speed = _speed_findings(loop)
        if _standing(loop) > _standing(groups[0][0]):
            speed = [replace(finding, severity="note") for finding in speed]
        findings += [*_other_findings(loops), *speed]  # A leak ends the job, and slows it first.
        loaders.append(summarise(loop, first_rule))
    main = next((loader for loader in loaders if loader["batches"]), None)
    return {
        "data_wait_fraction": main["data_wait_fraction"] if main else None,
        "n_stalls": main["n_stalls"] if main else None,
        "stall_pct": 100 * (main["n_stalls"] or 0) / main["batches"] if main else None,
        "loaders": loaders,
        "findings": _once_each(findings),
        "stall_threshold": records[0]["stall_threshold"] if records else None,
        "complete": all(record["complete"] or record["stopped_early"] for record in records),
        "stopped_early": any(record["stopped_early"] for record in records),
        "failures": [failure for record in records for failure in record["failures"]],
        "processes": [
            {"rank": r["rank"], "host": r["host"], "cores": r["cores"], "health": r["health"]}
            for r in records
        ],
    }


def _standing(loop: LoopStats) -> tuple[bool, bool]:
    """A loader that was only peeked at, or that the training doesn't wait for, comes later."""
    return loop.is_peek or not loop.batches, loop.loader["aside"]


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
        # All loaders compete for the same cores, so there it is the remedy that tells causes apart.
        cause = finding.fix if finding.kind == "cpu-contention" else finding.where
        first.setdefault((finding.kind, re.sub(r" \(\d+\)$", "", cause)), finding)
    return list(first.values())


def _speed_findings(loop: LoopStats) -> tuple[Rule | None, list[Finding]]:
    """The rule that gave the most important one, and all of them in that order."""
    is_lost = bool((hang := loop.loader["hang"]) and "unpicklable" in hang and not hang["resolved"])
    rules = [rule for rule in all_rules() if rule.is_about_speed and loop.batches and not is_lost]
    found = [(rule, finding) for rule in rules for finding in rule.findings(loop)]
    best_gain = max((finding.predicted_speedup or 1 for _, finding in found), default=1)
    found.sort(key=lambda pair: pair[0].importance(pair[1], best_gain), reverse=True)
    findings = [replace(f, predicted_speedup=None) if loop.is_prefetcher else f for _, f in found]
    return found[0][0] if found else None, findings


def _other_findings(loops: Sequence[LoopStats]) -> Iterable[Finding]:
    """One of each kind, from the first rank that has it."""
    rules = [rule for rule in all_rules() if not rule.is_about_speed]
    by_kind: dict[str, Finding] = {}
    for loop in loops:
        by_kind = {f.kind: f for rule in rules for f in rule.findings(loop)} | by_kind
    return by_kind.values()
