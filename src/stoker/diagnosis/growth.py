"""How memory, descriptors and a dataset's containers grew over a run."""

import math
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Literal, NamedTuple

from stoker.diagnosis.loop import LoopStats
from stoker.record.health_schema import HealthSample

LEAST_ITEMS = 8
#: Growth has levelled off if the last quarter of the run has less than this share of it.
LAST_QUARTER_SHARE = 0.06


class Rise(NamedTuple):
    amount: float = 0.0
    seconds: float = 1.0
    has_levelled: bool = False


class GrownContainer(NamedTuple):
    name: str
    items: int
    #: The place and source of the line that adds to it.
    place: str
    source: str | None
    is_capped: bool


def samples_of(loop: LoopStats) -> list[HealthSample]:
    """From while it was in use: memory is flat once a loop is over, though it leaked."""
    samples = health["samples"] if (health := loop.record["health"]) else []
    start, end = loop.loader.get("in_use", (-math.inf, math.inf))
    return [s for s in samples if start <= (loop.record["began"] or 0.0) + s["time"] <= end]


def grown_container(loop: LoopStats, now: Mapping[str, int]) -> GrownContainer | None:
    """The one that gained most items. One with no cap comes first, and then one with a line."""
    before, fetches = loop.facts.get("containers", {}), loop.fetches
    added = {name: length - before.get(name, length) for name, length in now.items()}
    grown = [name for name, items in added.items() if items >= LEAST_ITEMS]
    if not grown:
        return None
    name = max(
        grown, key=lambda n: (n not in fetches.capped, bool(fetches.adding_lines.get(n)), added[n])
    )
    place, source = fetches.adding_lines.get(name) or (loop.facts.get("dataset", loop.name), None)
    return GrownContainer(name, added[name], place, source, name in fetches.capped)


def rise_of(loop: LoopStats, key: Literal["rss", "descriptors"]) -> Rise:
    """The training process's steady rise over the last three quarters of the run."""
    samples = [s for s in samples_of(loop) if s["batches"] > 1]
    # After its last batch, a loop may have let go of all that it kept.
    batches = sum(each["series"]["batches"] for each in loop.record["loaders"] if each["series"])
    while len(samples) > 1 and samples[-1]["batches"] >= batches:
        if (samples[-1][key] or 0) >= (samples[-2][key] or 0):
            break
        samples.pop()
    samples = samples[len(samples) // 4 :]
    if len(samples) < 3 or samples[0][key] is None:
        return Rise()
    marks = [samples[0], samples[len(samples) // 2], samples[-1]]
    rises = [(later[key] or 0) - (earlier[key] or 0) for earlier, later in pairwise(marks)]
    return Rise(
        sum(rises) * (min(rises) > 0.15 * sum(rises)),
        marks[-1]["time"] - marks[0]["time"],
        has_levelled([(sample["batches"], sample[key] or 0) for sample in samples]),
    )


def has_levelled(marks: Sequence[Sequence[int]]) -> bool:
    """For pairs of batches and a figure, in order."""
    if len(marks) < 3:
        return False
    (start, first), (end, last) = marks[0], marks[-1]
    earlier = [figure for batches, figure in marks if batches <= end - (end - start) / 4]
    return last - earlier[-1] < LAST_QUARTER_SHARE * (last - first)
