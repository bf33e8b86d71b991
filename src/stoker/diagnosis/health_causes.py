"""Memory, descriptors, failures, and the wrong data that a run shows at no cost."""

from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import Any

from stoker import units
from stoker.diagnosis import limits
from stoker.diagnosis.loop import LoopStats
from stoker.findings import Finding


def causes(loop: LoopStats, is_main: bool) -> Iterator[Finding]:
    """What concerns the whole process is put down to the main loader."""
    yield from _deaths(loop)
    checks = [_hang, _leak, _copy_on_write, _shared_memory, _same_order, _repeated_randomness]
    yield from filter(None, (check(loop) for check in checks + [_descriptors] * is_main))


def _sample(fault: Mapping[str, Any]) -> tuple[str, list[list[Any]]]:
    if fault.get("index") is None:
        return "", []
    path = f" ({fault['path']})" if fault["path"] else ""
    return f" at index {fault['index']}{path}", [[fault["path"] or fault["index"]]]


def _deaths(loop: LoopStats) -> Iterator[Finding]:
    for death in loop.loader["deaths"][:3]:
        at, samples = _sample(death)
        kills = f" The cgroup counts {death['oom_kills']} kills for want of memory."
        fix = "Look at that sample."
        if death["cause"] == "SIGKILL":
            fix = (
                "That is usually the kernel, out of memory: use fewer workers or less prefetching."
            )
        yield loop.finding(
            "worker-death",
            "error",
            loop.facts.get("dataset", loop.name),
            f"A worker ended by {death['cause']}{at}." + kills * bool(death["oom_kills"]),
            f"{fix} stoker.DataLoader replaces a dead worker and goes on.",
            samples=samples,
        )


def _hang(loop: LoopStats) -> Finding | None:
    hang = loop.loader["hang"]
    if not hang or (hang["resolved"] and hang["seconds"] < limits.LONG_HANG_SECONDS):
        return None
    at, samples = _sample(hang)
    stack = "\n".join((hang["stack"] or "").splitlines()[:7])
    return loop.finding(
        "worker-hang",
        "warning" if hang["resolved"] else "error",
        loop.facts.get("dataset", loop.name),
        f"Worker {hang['worker']} was stuck{at} for "
        f"{units.duration(hang['seconds'])}.\n{stack}".strip(),
        "If it waits for a lock or a thread pool from before the fork, "
        'use multiprocessing_context="spawn". '
        "If it reads, give the read a timeout.",
        samples=samples,
        details={"stack": hang["stack"]},
    )


def _grown(loop: LoopStats, now: Mapping[str, int]) -> tuple[str, int] | None:
    before = loop.facts.get("containers", {})
    added = {name: length - before.get(name, length) for name, length in now.items()}
    name = max(added, key=added.__getitem__, default=None)
    return (name, added[name]) if name and added[name] >= 8 else None


def _rise(loop: LoopStats, key: str) -> tuple[float, float]:
    """A figure's steady rise over the last three quarters of the run, and their seconds."""
    samples = [s for s in (loop.record["health"] or {}).get("samples", ()) if s["batches"] > 1]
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
    rises = [later[key] - earlier[key] for earlier, later in pairwise(marks)]
    return sum(rises) * (min(rises) > 0.15 * sum(rises)), marks[-1]["time"] - marks[0]["time"]


def _leak(loop: LoopStats) -> Finding | None:
    rise, seconds = _rise(loop, "rss")
    kept, watched = loop.facts.get("kept", (0, 0))
    held = loop.per_batch("returned_bytes") * loop.batches * kept / (watched or 1)
    grown = _grown(loop, loop.facts.get("containers_now", {})) if rise > limits.LEAK_BYTES else None
    # Batches that are the dataset's own tensors stay alive too, at no cost.
    resident = [sample["rss"] for sample in (loop.record["health"] or {}).get("samples", ())]
    are_new = loop.workers or (resident and resident[-1] - resident[0] > held / 4)
    who, rate = "The training process", rise / seconds
    for batches, growth, _, lengths in loop.fetches.growth:
        in_worker = _grown(loop, lengths)
        if growth > limits.LEAK_BYTES and (
            in_worker or (batches >= 50 and growth > 10 * limits.LEAK_BYTES)
        ):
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
    elif watched >= 6 and kept >= 0.6 * watched and held > limits.LEAK_BYTES and are_new:
        (where, source), rate = _keeping_line(loop), held / (loop.wait + loop.step)
        seen = (
            f"The loop still holds {kept} of {watched} old batches that were watched: "
            f"about {units.size(held)}."
        )
        fix = (
            "Keep numbers (.item()), not tensors. itertools.cycle keeps every batch: "
            "loop again instead."
        )
    elif rise > 10 * limits.LEAK_BYTES and seconds > 10 and loop.runs_on_torch:
        (where, source), seen = _keeping_line(loop), f"{who} grew steadily, by {units.size(rise)}."
        fix = "Look for a list or a sum that keeps tensors from each step."
    else:
        return None
    left = loop.record["health"]["available"] / rate
    seen += f" At this rate memory runs out in {units.duration(left)}."
    details = {"seconds_left": left, "source": source}
    return loop.finding("memory-leak", "warning", where, seen, fix, details=details)


def _keeping_line(loop: LoopStats) -> tuple[str, str | None]:
    """The place and source of the loop's line that adds to a list or a sum, or else the loop."""
    place, source = loop.facts.get("loop_keeps") or (loop.facts["loop"], None)
    return place, source


def _copy_on_write(loop: LoopStats) -> Finding | None:
    copied, held = max((g[2] for g in loop.fetches.growth), default=0), loop.facts.get("containers")
    if copied < limits.COPIED_BYTES or not held or loop.facts["start_method"] != "fork":
        return None
    name = max(held, key=held.__getitem__)
    return loop.finding(
        "copy-on-write",
        "warning",
        f"{loop.facts['dataset']} {name}",
        f"A worker copied {units.size(copied)} of its parent's memory, as reading a Python object "
        f"writes its reference count. {name} has {held[name]:,} items.",
        f"Keep {name} in NumPy arrays (not of objects) or an Arrow table.",
    )


def _shared_memory(loop: LoopStats) -> Finding | None:
    free = (loop.record["health"] or {}).get("shared_free")
    batches = loop.workers * (loop.facts.get("prefetch_factor") or 2) + 1
    needed = batches * loop.per_batch("returned_bytes") * loop.record["local_ranks"]
    if free is None or not loop.runs_on_torch or not loop.workers or needed < 0.8 * free:
        return None
    return loop.finding(
        "shared-memory-low",
        "error" if loop.loader["deaths"] else "warning",
        loop.name,
        f"{batches} batches in flight need {units.size(needed)}, "
        f"and /dev/shm has {units.size(free)}.",
        "Give the container more (docker run --shm-size), or use stoker.DataLoader, "
        "which needs none.",
    )


def _descriptors(loop: LoopStats) -> Finding | None:
    (rise, seconds), health = _rise(loop, "descriptors"), loop.record["health"]
    if rise < limits.LEAKED_DESCRIPTORS:
        return None
    now, limit = max(s["descriptors"] for s in health["samples"]), health["descriptor_limit"]
    left = units.duration(max(0, limit - now) / rise * seconds)
    fix = "Each tensor from a worker holds one while it lives. Keep a .clone() of it instead."
    return loop.finding(
        "descriptor-leak",
        "warning",
        _keeping_line(loop)[0] if loop.workers else loop.facts["loop"],
        f"Open descriptors rose steadily to {now:,}. The limit of {limit:,} is {left} away.",
        fix if loop.workers else "Close the files that each sample or step opens.",
    )


def _same_order(loop: LoopStats) -> Finding | None:
    epochs, starts = loop.facts.get("sampler_epochs", ()), loop.loader["epoch_starts"]
    lengths = [b - a for a, b in pairwise([*starts, loop.batches])]
    if len(set(epochs)) != 1 or sum(length > 2 for length in lengths) < 2:
        return None
    return loop.finding(
        "same-order",
        "warning",
        loop.facts["loop"],
        f"DistributedSampler was at epoch {epochs[0]} each time, so each epoch had the same order.",
        "Call loader.sampler.set_epoch(epoch) before each epoch.",
    )


def _repeated_randomness(loop: LoopStats) -> Finding | None:
    common = Counter(map(tuple, loop.fetches.draws)).most_common(1)
    if not loop.runs_on_torch or not loop.facts["shuffled"] or not common or common[0][1] < 2:
        return None
    (name, _), count = common[0]
    return loop.finding(
        "repeated-randomness",
        "error",
        f"{loop.facts['dataset']} {name}",
        f"{count} workers started with {name} in the same state, and made the same draws.",
        "Draw from the global generators, "
        "or seed it in worker_init_fn from get_worker_info().seed.",
    )
