"""Collation that takes much of a fetch."""

from collections.abc import Iterator

from stoker import units
from stoker.diagnosis.loop import LoopStats
from stoker.diagnosis.model import COPY_SECONDS_A_BYTE, STACKING_SECONDS
from stoker.diagnosis.rule import Rule
from stoker.diagnosis.rules.stages import remedy, slow_stages, stage_finding
from stoker.diagnosis.stages import Stage
from stoker.findings import Finding

#: Collation is held up from this many times what its copies take.
STALLED_COLLATION = 20


def _waits_for_threads(loop: LoopStats, stage: Stage) -> bool:
    """Whether torch's collation takes far longer than its copies can, with its threads at work."""
    rows = loop.rows * loop.per_batch("objects")
    usual = rows * STACKING_SECONDS + loop.per_batch("returned_bytes") * COPY_SECONDS_A_BYTE
    return stage.seconds > STALLED_COLLATION * usual and loop.fetches.totals.helper_cpu > 0


def _stalled_threads(loop: LoopStats, stage: Stage) -> Finding:
    size, seconds = units.size(loop.per_batch("returned_bytes")), units.duration(stage.seconds)
    seen = f"Stacking {size} takes {seconds}, as torch's threads wait for each other."
    fix = "Other programs have some of the cores. Stop them, or call torch.set_num_threads(1)."
    return loop.finding("cpu-contention", "note", loop.name, seen, fix)


def _collate(loop: LoopStats) -> Iterator[Finding]:
    for stage in slow_stages(loop, "collate"):
        if loop.facts.get("collate") or stage.frame:
            fix = "Build the batch with whole-tensor calls, such as torch.stack or pad_sequence."
            yield stage_finding(
                "slow-collate", loop, stage, stage.inner_words, *remedy(loop, stage, fix)
            )
        elif not loop.workers and _waits_for_threads(loop, stage):
            yield _stalled_threads(loop, stage)
        elif not loop.workers:  # In a worker, torch's collation is a part of the transfer.
            fix = (
                "Return a few arrays, not lists of numbers. stoker.DataLoader reuses batch memory."
            )
            left = min(0.5, loop.rows * STACKING_SECONDS / stage.seconds)
            yield stage_finding("slow-collate", loop, stage, "", fix, left)


RULES = (Rule(_collate, blames_computing=True),)
