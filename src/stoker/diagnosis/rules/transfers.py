"""Moving batches from the workers, and to the GPU."""

from dataclasses import replace

from stoker import units
from stoker.diagnosis import limits
from stoker.diagnosis.loop import LoopStats
from stoker.diagnosis.model import (
    COPY_SECONDS_A_BYTE,
    IDLE_RECEIVING_SECONDS,
)
from stoker.diagnosis.rule import Rule
from stoker.findings import Finding


def _transfer(loop: LoopStats) -> Finding | None:
    costs, severity = loop.own_costs, loop.severity(loop.steady_fraction)
    if not severity or not loop.workers or not loop.runs_on_torch:
        return None
    # With workers, torch collates into fresh shared memory, and pays for each page there.
    collation = [
        stage for stage in loop.stages if stage.kind == "collate" and not loop.facts["collate"]
    ]
    filling = sum(stage.cpu for stage in collation)
    n_bytes, tensors = loop.per_batch("returned_bytes"), loop.per_batch("tensors")
    moving = filling + costs.sending + costs.receiving
    bulky = n_bytes > limits.MB or tensors > 16 or loop.per_batch("objects") > 1000
    if not bulky or moving < limits.STAGE_SHARE * (costs.making - filling + moving):
        return None
    faults = max(0.0, filling - n_bytes * COPY_SECONDS_A_BYTE)
    after = replace(
        costs.without(faults, 0),
        sending=0.0,
        step=max(costs.step / 2, costs.step - loop.freeing),
        receiving=min(costs.receiving, IDLE_RECEIVING_SECONDS),
        step_cpu=max(0.0, costs.step_cpu - costs.receiving),
    )
    return loop.finding(
        "slow-transfer",
        severity,
        loop.name,
        f"Moving a batch from its worker takes {units.duration(moving)}, for "
        f"{units.size(n_bytes)} in {tensors:,.0f} tensors. Making it takes "
        f"{units.duration(costs.making - filling)}.",
        "Use stoker.DataLoader, which reuses its shared memory. Or send "
        + ("fewer tensors: stack or pad them." if tensors > 16 else "less, such as uint8."),
        predicted_speedup=loop.whole_gain(after),
        details={"explained_speedup": loop.gain(after)},
    )


def _by_explained_gain(finding: Finding, best_gain: float) -> float:
    """Other findings' gains leave unexplained waiting out, so it is ranked without that."""
    return float(finding.details["explained_speedup"])


def _device_copy(loop: LoopStats) -> Finding | None:
    copies, period = loop.loader["copies"], loop.period
    seconds = copies["seconds"] / (copies["steps"] or 1)
    if seconds < limits.NOTABLE * period or copies["bytes"] < limits.MB * copies["steps"]:
        return None
    unpinned = copies["unpinned_bytes"] > copies["bytes"] / 2
    return loop.finding(
        "slow-device-copy",
        "warning" if seconds > limits.SIGNIFICANT * period else "note",
        copies["where"] or loop.name,
        f"Copying {units.size(copies['bytes'] / copies['steps'])} to the GPU takes "
        f"{units.duration(seconds)} of each {units.duration(period)}"
        + (", from memory that is not pinned." if unpinned else ", with the GPU idle."),
        'Use stoker.DataLoader(device="cuda"), which copies during the step before.'
        + " Or set pin_memory=True, and copy with non_blocking=True." * unpinned,
        predicted_speedup=period / (period - min(seconds, 0.9 * period)),
    )


RULES = (
    Rule(_transfer, bound="transfer", importance=_by_explained_gain),
    Rule(_device_copy),
)
