"""Memory that workers copy from their parent, and too little shared memory."""

from stoker import units
from stoker.diagnosis import limits
from stoker.diagnosis.loop import LoopStats
from stoker.diagnosis.rule import Rule
from stoker.findings import Finding

COPIED_BYTES = 32 * limits.MB


def _copy_on_write(loop: LoopStats) -> Finding | None:
    copied, held = (
        max((g.copied for g in loop.fetches.growth), default=0),
        loop.facts.get("containers"),
    )
    if copied < COPIED_BYTES or not held or loop.facts["start_method"] != "fork":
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
    free = health["shared_free"] if (health := loop.record["health"]) else None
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


RULES = (
    Rule(_copy_on_write, is_about_speed=False),
    Rule(_shared_memory, is_about_speed=False),
)
