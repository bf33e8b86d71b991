"""Predicts what `--fast` would gain, from the profile and the adapters."""

from dataclasses import replace

from stoker.diagnosis.loop import LoopStats
from stoker.diagnosis.model import Costs
from stoker.diagnosis.schema import FastForecast
from stoker.diagnosis.stages import Stage
from stoker.record.fetch_stats import DECODED

#: stoker's own costs: in a worker and in the loop for a batch, and for a sample that is not whole.
SENDING_SECONDS, RECEIVING_SECONDS, SAMPLE_SECONDS = 150e-6, 150e-6, 3e-6
#: Writing a batch into a buffer that is used again.
WRITING_SECONDS_A_BYTE = 0.1e-9
#: A stage is named from this share of a batch's time.
NAMED_SHARE = 0.05


def forecast(loop: LoopStats) -> FastForecast | None:
    """None if it runs on stoker's loader already, or if its fetches or its step were not seen."""
    if not loop.runs_on_torch or not loop.stages or loop.is_prefetcher:
        return None
    reason, needed = loop.facts.get("passed_over"), _cache_bytes(loop)
    room = health.get("cache_room") if (health := loop.record["health"]) else None
    held = 1.0 if not needed or room is None else min(1.0, room / needed)
    named = [s for s in loop.stages if s.seconds >= NAMED_SHARE * loop.costs.making and not reason]
    command = loop.record.get("command")
    return {
        "speedup": 1.0 if reason else _gain(loop, held),
        "first_epoch_speedup": 1.0 if reason else _gain(loop, 0.0),
        "stages": {stage.name: stage.how for stage in named if stage.how or stage.frame},
        "cache_bytes": needed,
        "cache_room": room,
        "reason": reason,
        "command": f"stoker run --fast {command}" if command else "stoker.enable()",
    }


def _gain(loop: LoopStats, held: float) -> float:
    """With this share of the set in the cache."""
    return max(1.0, loop.own_costs.period / _after(loop, held).period)


def _after(loop: LoopStats, held: float) -> Costs:
    costs = loop.own_costs
    cpu = blocked = 0.0
    for stage in loop.stages:
        left = (held * stage.left + (1 - held) * stage.cold) / stage.seconds
        if _is_plain_collation(loop, stage):
            left = min(left, 0.5)
        cpu, blocked = cpu + left * stage.cpu, blocked + left * stage.blocked
    after = costs.without(costs.cpu - cpu, costs.blocked - blocked)
    cpu += SAMPLE_SECONDS * loop.rows
    if not costs.workers:
        return replace(after, cpu=cpu)
    return replace(
        after,
        cpu=cpu,
        sending=min(costs.sending, SENDING_SECONDS),
        receiving=min(costs.receiving, RECEIVING_SECONDS),
        step_cpu=min(costs.step_cpu, costs.step * costs.cores + RECEIVING_SECONDS),
    )


def _is_plain_collation(loop: LoopStats, stage: Stage) -> bool:
    return stage.kind == "collate" and not loop.facts.get("collate")


def _cache_bytes(loop: LoopStats) -> int | None:
    """For the whole set. None if nothing would be cached, or if its length is not known."""
    cached = [stage for stage in loop.stages if stage.how == "caches"]
    if not cached or not (samples := loop.samples_an_epoch):
        return None
    sample = loop.per_batch("returned_bytes") / loop.rows
    if pixels := loop.fetches.inputs.get(DECODED, {}).get("pixels"):
        return round(samples * 3 * pixels)
    return round(samples * (sum(stage.cached_bytes for stage in cached) / loop.rows or sample))
