"""Workers or iterators that are slow to start, or start too often."""

from dataclasses import replace

from stoker import units
from stoker.diagnosis import limits
from stoker.diagnosis.loop import LoopStats
from stoker.diagnosis.rule import Rule
from stoker.findings import Finding, Severity

#: A single start is worth a finding from this long.
SLOW_START_SECONDS = 2.0
#: An epoch's first batch is slow from this many times the usual one.
SLOW_FIRST_BATCH = 3
LARGE_PICKLE_BYTES = 16 * limits.MB


def _startup(loop: LoopStats) -> Finding | None:
    costs, starts = loop.own_costs, loop.overheads["iterators"]
    each, share = costs.startup * loop.batches / max(starts, 1), loop.share_of(costs.startup)
    severity = loop.severity(share)
    if not severity or not starts or (starts < 3 and each < SLOW_START_SECONDS):
        return None
    if not loop.workers and not loop.takes_only_firsts and each < SLOW_START_SECONDS:
        return None
    if loop.loader["hang"] or loop.loader["deaths"]:  # Stopping then waits for the lost worker.
        return None
    if (
        loop.facts.get("persistent_workers")
        and starts > loop.facts.get("loaders", 1)
        and not loop.takes_only_firsts
    ):
        return _with_persistent_workers(loop, severity)
    where, fix, gain = _startup_advice(loop, share)
    seen = (
        f"The loader started {units.count(starts, 'time')}, at {units.duration(each)} each, for "
        f"{units.count(round(loop.batches / starts), 'batch', 'batches')} a start."
    )
    if pickled := loop.overheads.get("pickled_bytes"):
        seen += f" Each worker is sent the dataset as a pickle of {units.size(pickled)}."
    if (pickled or 0) > LARGE_PICKLE_BYTES:
        fix += " Keep large data in tensors, which are shared, or load it in the worker."
    return loop.finding(
        "slow-startup",
        severity,
        where,
        seen,
        fix,
        predicted_speedup=gain,
        details={"pickled_bytes": pickled},
    )


def _with_persistent_workers(loop: LoopStats, severity: Severity) -> Finding | None:
    """They start once. What later epochs wait for is the dataset's own beginning."""
    costs, overheads = loop.costs, loop.overheads
    epochs, usual = overheads["first_batches"], loop.first_work / overheads["first_batches"]
    first = overheads.get("first_start", overheads["first_batch"] / epochs)
    later = (overheads["first_batch"] - first) / max(1, epochs - 1)
    if later > SLOW_FIRST_BATCH * usual and (later - usual) * (epochs - 1) > first - usual:
        seen = (
            f"Though workers persist, each epoch waits {units.duration(later)} for its first "
            f"batch. Others take {units.duration(costs.making)} to make."
        )
        fix = "Do less when an epoch begins: fill a smaller shuffle buffer, or make epochs longer."
    elif min(first - usual, loop.own_costs.startup * loop.batches) >= SLOW_START_SECONDS:
        seen, fix = (
            f"The workers started once, in {units.duration(first - usual)}.",
            _start_less(loop),
        )
    else:
        return None
    return loop.finding("slow-startup", severity, loop.name, seen, fix)


def _start_less(loop: LoopStats) -> str:
    imports = " Each worker also imports the script." * (loop.facts.get("start_method") != "fork")
    return "Do less when a worker starts: in worker_init_fn, or on first use." + imports


def _startup_advice(loop: LoopStats, share: float) -> tuple[str, str, float | None]:
    """The place, the fix and its gain."""
    costs, starts = loop.costs, loop.overheads["iterators"]

    def gain(starts_left: int) -> float | None:
        saved = share * (1 - starts_left / starts)
        return 1 / (1 - saved) if saved < 1 else None

    if loop.takes_only_firsts and starts >= 3:
        return (
            loop.facts["loop"],
            "Call iter(loader) once, and next() on it for each step.",
            gain(1),
        )
    if loop.workers and 2 * loop.facts.get("loaders", 1) > max(starts, 2):
        alone = loop.gain(replace(costs, workers=0, startup=0.0))
        if alone >= limits.WORKERS_SUFFICE * (gain(1) or 1):
            return loop.name, "Each pass has a new loader, and is short. Set num_workers=0.", alone
        fix = "Each pass has a new loader. Build one, with persistent_workers=True, and keep it."
        return loop.name, fix, gain(1)
    if starts > 1 and not loop.facts.get("persistent_workers"):
        fix = "Set persistent_workers=True, unless the dataset changes by epoch."
        return loop.name, fix, gain(1)
    return loop.name, _start_less(loop), gain(0)


RULES = (Rule(_startup, bound="startup"),)
