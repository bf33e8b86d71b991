"""Memory and file descriptors that grow as the run goes on."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Literal

from stoker import units
from stoker.diagnosis import limits
from stoker.diagnosis.loop import LoopStats
from stoker.diagnosis.rule import Rule
from stoker.findings import Finding
from stoker.record.health_schema import HealthSample

LEAKED_DESCRIPTORS = 100
LEAK_BYTES = 48 * limits.MB


def _leak(loop: LoopStats) -> Finding | None:
    if (health := loop.record["health"]) is None:
        return None
    rise, seconds = _rise(loop, "rss")
    kept, watched = loop.facts.get("kept", (0, 0))
    held = loop.per_batch("returned_bytes") * loop.batches * kept / (watched or 1)
    grown = _grown(loop, loop.facts.get("containers_now", {})) if rise > LEAK_BYTES else None
    # Batches that are the dataset's own tensors stay alive too, at no cost.
    resident = [sample["rss"] for sample in _samples(loop)]
    are_new = loop.workers or (resident and resident[-1] - resident[0] > held / 4)
    who, rate = "The training process", rise / seconds
    for batches, growth, _, lengths in loop.fetches.growth:
        in_worker = _grown(loop, lengths)
        if growth > LEAK_BYTES and (in_worker or (batches >= 50 and growth > 10 * LEAK_BYTES)):
            who, rise, grown = "A worker", growth, in_worker or ("the dataset", 0)
            rate = growth / batches * loop.batches / (loop.wait + loop.step)
    if grown:
        place, source = loop.fetches.adding_lines.get(grown[0]) or (loop.facts.get("dataset"), None)
        where = f"{place or loop.name} {grown[0]}"
        seen = f"{who} grew by {units.size(rise)}"
        seen += f", and {grown[0]} by {grown[1]:,} items." if grown[1] else "."
        fix = (
            "Keep no samples in the dataset. stoker.cached shares one bounded cache among workers."
        )
    elif watched >= 6 and kept >= 0.6 * watched and held > LEAK_BYTES and are_new:
        (where, source), rate = _leak_site(loop), held / (loop.wait + loop.step)
        seen = (
            f"The loop still holds {kept} of {watched} old batches that were watched: "
            f"about {units.size(held)}."
        )
        fix = (
            "Keep numbers (.item()), not tensors. itertools.cycle keeps every batch: "
            "loop again instead."
        )
    elif rise > 10 * LEAK_BYTES and seconds > 10 and loop.runs_on_torch:
        (where, source), seen = _leak_site(loop), f"{who} grew steadily, by {units.size(rise)}."
        fix = "Look for a list or a sum that keeps tensors from each step."
    else:
        return None
    left = health["available"] / rate
    seen += f" At this rate memory runs out in {units.duration(left)}."
    details = {"seconds_left": left, "source": source}
    return loop.finding("memory-leak", "warning", where, seen, fix, details=details)


def _descriptors(loop: LoopStats) -> Finding | None:
    (rise, seconds), health = _rise(loop, "descriptors"), loop.record["health"]
    # They belong to the whole process, so they are reported once, for the main loader.
    if not loop.is_main or health is None or rise < LEAKED_DESCRIPTORS:
        return None
    now, limit = (
        max(s["descriptors"] or 0 for s in health["samples"]),
        health["descriptor_limit"] or 0,
    )
    left = units.duration(max(0, limit - now) / rise * seconds)
    fix = "Each tensor from a worker holds one while it lives. Keep a .clone() of it instead."
    return loop.finding(
        "descriptor-leak",
        "warning",
        _leak_site(loop)[0] if loop.workers else loop.facts["loop"],
        f"Open descriptors rose steadily to {now:,}. The limit of {limit:,} is {left} away.",
        fix if loop.workers else "Close the files that each sample or step opens.",
    )


def _samples(loop: LoopStats) -> list[HealthSample]:
    return health["samples"] if (health := loop.record["health"]) else []


def _grown(loop: LoopStats, now: Mapping[str, int]) -> tuple[str, int] | None:
    """The container that gained most items, and how many."""
    before = loop.facts.get("containers", {})
    added = {name: length - before.get(name, length) for name, length in now.items()}
    name = max(added, key=added.__getitem__, default=None)
    return (name, added[name]) if name and added[name] >= 8 else None


def _rise(loop: LoopStats, key: Literal["rss", "descriptors"]) -> tuple[float, float]:
    """A figure's steady rise over the last three quarters of the run, and their seconds."""
    samples = [s for s in _samples(loop) if s["batches"] > 1]
    # After its last batch, a loop may have let go of all that it kept.
    batches = sum(each["series"]["batches"] for each in loop.record["loaders"] if each["series"])
    while len(samples) > 1 and samples[-1]["batches"] >= batches:
        if (samples[-1][key] or 0) >= (samples[-2][key] or 0):
            break
        samples.pop()
    samples = samples[len(samples) // 4 :]
    if len(samples) < 3 or samples[0][key] is None:
        return 0.0, 1.0
    marks = [samples[0], samples[len(samples) // 2], samples[-1]]
    rises = [(later[key] or 0) - (earlier[key] or 0) for earlier, later in pairwise(marks)]
    return sum(rises) * (min(rises) > 0.15 * sum(rises)), marks[-1]["time"] - marks[0]["time"]


def _leak_site(loop: LoopStats) -> tuple[str, str | None]:
    """The place and source of the loop's line that adds to a list or a sum, or else the loop."""
    place, source = loop.facts.get("loop_keeps") or (loop.facts["loop"], None)
    return place, source


RULES = (
    Rule(_leak, is_about_speed=False),
    Rule(_descriptors, is_about_speed=False),
)
