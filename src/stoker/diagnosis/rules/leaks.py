"""Memory and file descriptors that grow as the run goes on."""

import re
from typing import NamedTuple

from stoker import units
from stoker.diagnosis import limits
from stoker.diagnosis.growth import (
    GrownContainer,
    grown_container,
    has_levelled,
    rise_of,
    samples_of,
)
from stoker.diagnosis.loop import LoopStats
from stoker.diagnosis.rule import Rule
from stoker.findings import Finding

LEAKED_DESCRIPTORS, HELD_FILES = 100, 32
LEAK_BYTES = 48 * limits.MB
#: The source of a line that adds under a key, and so adds nothing when the key comes back.
_KEYED = re.compile(r"\]\s*=(?!=)|setdefault|@.*cache")
_MEMOISING = re.compile(r"@[\w.]*cache\b")
_CLOSE = "Keep only the last few open, and close the others."


class _Growth(NamedTuple):
    """Of one process, as the dataset fetched."""

    is_worker: bool
    gained: float
    bytes_a_second: float
    files: int
    container: GrownContainer | None
    has_levelled: bool

    @property
    def who(self) -> str:
        return "A worker" if self.is_worker else "The training process"


def _in_dataset(loop: LoopStats) -> Finding | None:
    found = [
        each for each in _growths(loop) if each.gained > LEAK_BYTES or each.files >= HELD_FILES
    ]
    if not found:
        return None
    growth = max(found, key=lambda each: (each.container is not None, each.gained))
    container, is_large = growth.container, growth.gained > LEAK_BYTES
    seen = f"{growth.who} grew by {units.size(growth.gained)}"
    seen += f", and `{container.name}` by {container.items:,} items." if container else "."
    seen += f" It holds {growth.files:,} more open files." * bool(growth.files)
    is_bounded = growth.has_levelled or bool(container and container.is_capped)
    words, left = _outlook(loop, growth) if is_large or is_bounded else ("", None)
    fix = _CLOSE if growth.files else "Keep no samples in the dataset, or only the last few."
    is_memoised = bool(container and _MEMOISING.match(container.source or ""))
    if is_memoised:
        fix = "Give it a limit, as in @functools.lru_cache(maxsize=128)."
    if loop.gives_fixed_samples and not growth.files:
        fix += " `dataset = stoker.cached(dataset)` shares one bounded cache among workers."
    return loop.finding(
        "memory-leak" if is_large else "descriptor-leak",
        "note" if is_bounded else "warning",
        container.place + f" {container.name}" * (not is_memoised)
        if container
        else loop.facts.get("dataset", loop.name),
        seen + words,
        "Nothing, if that much fits in each worker." if is_bounded else fix,
        details={
            "seconds_left": left,
            "source": container and container.source,
            "open_files": growth.files,
        },
    )


def _growths(loop: LoopStats) -> list[_Growth]:
    """Those that a container explains, and a worker's that is large enough by itself."""
    found = []
    if container := grown_container(loop, loop.facts.get("containers_now", {})):
        rise, files = rise_of(loop, "rss"), rise_of(loop, "descriptors").amount
        files = 0 if loop.workers or files < HELD_FILES else round(files)
        rate = rise.amount / rise.seconds
        found.append(_Growth(False, rise.amount, rate, files, container, rise.has_levelled))
    for each in loop.fetches.growth:
        container = grown_container(loop, each.lengths)
        if container or (each.batches >= 50 and each.gained > 10 * LEAK_BYTES):
            rate = each.gained / (each.batches or 1) / (loop.period or 1)
            levelled = has_levelled(each.marks) and each.gained > LEAK_BYTES
            found.append(_Growth(True, each.gained, rate, each.files, container, levelled))
    return found


def _outlook(loop: LoopStats, growth: _Growth) -> tuple[str, float | None]:
    """Words on where the growth ends, and the seconds until memory runs out, if it will."""
    container, length, health = growth.container, loop.facts.get("length"), loop.record["health"]
    if container and container.is_capped:
        return " Its size is capped.", None
    if growth.has_levelled or health is None:
        return " That has levelled off." * growth.has_levelled, None
    is_keyed = container and container.source and _KEYED.search(container.source)
    is_renewed = growth.is_worker and not loop.facts.get("persistent_workers")
    left = health["available"] / growth.bytes_a_second
    if length and (is_renewed or (is_keyed and container and container.items <= length)):
        copies = 1 if is_renewed else max(1, loop.workers)
        most = copies * growth.bytes_a_second * loop.period * length / loop.rows
        if most < health["available"]:
            return " It will stop at one item for each sample, or fewer." * (not is_renewed), None
    return _running_out(left), left


def _in_loop(loop: LoopStats) -> Finding | None:
    health, other = loop.record["health"], _in_dataset(loop)
    if health is None or (other and other.severity != "note"):
        return None
    rise, (kept, watched) = rise_of(loop, "rss"), loop.facts.get("kept", (0, 0))
    held = loop.per_batch("returned_bytes") * loop.batches * kept / (watched or 1)
    # Batches that are the dataset's own tensors stay alive too, at no cost.
    resident = [sample["rss"] for sample in samples_of(loop)]
    are_new = loop.workers or (resident and resident[-1] - resident[0] > held / 4)
    if watched >= 6 and kept >= 0.6 * watched and held > LEAK_BYTES and are_new:
        rate = held / (loop.wait + loop.step)
        seen = (
            f"The loop still holds {kept} of {watched} old batches that were watched: "
            f"about {units.size(held)}."
        )
        fix = (
            "Keep numbers (.item()), not tensors. itertools.cycle keeps every batch: "
            "loop again instead."
        )
    elif (
        rise.amount > 10 * LEAK_BYTES
        and rise.seconds > 10
        and not rise.has_levelled
        and loop.runs_on_torch
        and not other
    ):
        rate = rise.amount / rise.seconds
        seen = f"The training process grew steadily, by {units.size(rise.amount)}."
        fix = "Look for a list or a sum that keeps tensors from each step."
    else:
        return None
    (where, source), left = _leak_site(loop), health["available"] / rate
    details = {"seconds_left": left, "source": source}
    return loop.finding(
        "memory-leak", "warning", where, seen + _running_out(left), fix, details=details
    )


def _descriptors(loop: LoopStats) -> Finding | None:
    rise, health = rise_of(loop, "descriptors"), loop.record["health"]
    # They belong to the whole process, so they are reported once, for the main loader.
    if not loop.is_main or health is None or rise.amount < LEAKED_DESCRIPTORS or rise.has_levelled:
        return None
    if any(not each.is_worker and each.files for each in _growths(loop)):
        return None
    now = max(sample["descriptors"] or 0 for sample in health["samples"])
    limit = health["descriptor_limit"] or 0
    left = units.duration(max(0, limit - now) / rise.amount * rise.seconds)
    fix = "Each tensor from a worker holds one while it lives. Keep a .clone() of it instead."
    return loop.finding(
        "descriptor-leak",
        "warning",
        _leak_site(loop)[0] if loop.workers else loop.facts["loop"],
        f"Open descriptors rose steadily to {now:,}. The limit of {limit:,} is {left} away.",
        fix if loop.workers else "Close the files that each sample or step opens.",
    )


def _running_out(seconds: float) -> str:
    return f" At this rate memory runs out in {units.duration(seconds)}."


def _leak_site(loop: LoopStats) -> tuple[str, str | None]:
    """The place and source of the loop's line that adds to a list or a sum, or else the loop."""
    place, source = loop.facts.get("loop_keeps") or (loop.facts["loop"], None)
    return place, source


RULES = tuple(Rule(check, is_about_speed=False) for check in (_in_dataset, _in_loop, _descriptors))
