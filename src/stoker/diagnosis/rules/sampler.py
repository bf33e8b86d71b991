"""A slow sampler."""

from dataclasses import replace

from stoker import units
from stoker.diagnosis.loop import LoopStats
from stoker.diagnosis.rule import Rule
from stoker.findings import Finding


def _sampler(loop: LoopStats) -> Finding | None:
    costs = loop.costs
    share = loop.share_of(costs.sampler)
    if not (severity := loop.severity(share)) or costs.sampler < 2e-6 * loop.rows:
        return None
    return loop.finding(
        "slow-sampler",
        severity,
        loop.facts["sampler"],
        f"The sampler takes {units.duration(costs.sampler)} a batch, in the training process.",
        "Draw all of an epoch's indices in one array operation, and compute the rest once.",
        predicted_speedup=loop.gain(replace(costs, sampler=0.0)),
    )


RULES = (Rule(_sampler),)
