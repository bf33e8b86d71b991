"""Orders and random draws that repeat, which a run shows at no cost."""

from collections import Counter
from itertools import pairwise

from stoker.diagnosis.loop import LoopStats
from stoker.diagnosis.rule import Rule
from stoker.findings import Finding


def _same_order(loop: LoopStats) -> Finding | None:
    epochs, starts = loop.facts.get("sampler_epochs", []), loop.loader["epoch_starts"]
    lengths = [b - a for a, b in pairwise([*starts, loop.batches])]
    if len(epochs) < 2 or len(set(epochs)) != 1 or sum(length > 2 for length in lengths) < 2:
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
    fix = (
        "Draw from the global generators, or seed it in worker_init_fn from get_worker_info().seed."
    )
    if line := next(iter(loop.fetches.reseeding.values()), None):
        line = line.replace("dataset", "info.dataset", 1).replace("(seed)", "(info.seed % 2**32)")
        fix = f"Seed it in worker_init_fn: `info = get_worker_info(); {line}`."
    return loop.finding(
        "repeated-randomness",
        "error",
        f"{loop.facts['dataset']} {name}",
        f"{count} workers started with {name} in the same state, and made the same draws.",
        fix,
    )


RULES = (
    Rule(_same_order, is_about_speed=False),
    Rule(_repeated_randomness, is_about_speed=False),
)
