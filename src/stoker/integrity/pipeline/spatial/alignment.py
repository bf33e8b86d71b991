"""Whether each random draw that moves an image moves its targets too."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import cycle, pairwise
from typing import Any

import numpy as np

from stoker.integrity.pipeline import limits
from stoker.integrity.pipeline.samples import spelled
from stoker.integrity.pipeline.spatial.draw_sites import Fetched, Replay
from stoker.integrity.pipeline.spatial.fetches import restarts
from stoker.integrity.pipeline.spatial.motion import has_moved, is_symmetric
from stoker.integrity.pipeline.spatial.survey import Survey
from stoker.integrity.pipeline.spatial.targets import Targets, targets_of
from stoker.integrity.pipeline.split import ProbeDeadline, ProbeResults, Split

#: A site's name and its repeat. The empty name stands for all the draws of a fetch.
SiteName = tuple[str, int]
#: What is wrong: the target's field, and whether it was the image that moved.
Fault = tuple[str, bool]
_ALL: SiteName = ("", 0)


@dataclass
class _Evidence:
    #: Redraws that changed the sample with no fault.
    sound: int = 0
    #: Those of them that left the targets as they were. Noise or blur may have hidden a move.
    unproven: int = 0
    faulty: int = 0
    keys: dict[Fault, list[Any]] = field(default_factory=lambda: defaultdict(list))

    def proves(self, fault: Fault) -> bool:
        """A rare extreme change of colour can look like a move."""
        return len(self.keys[fault]) >= limits.MISALIGNED_SAMPLES and 2 * self.faulty >= self.sound

    @property
    def is_cleared(self) -> bool:
        return self.sound - limits.UNPROVEN_DISCOUNT * self.unproven >= limits.SOUND_REDRAWS * (
            1 + self.faulty
        )


def check_alignment(split: Split, notes: ProbeResults, keys: list[Any], survey: Survey) -> None:
    replay = Replay(split, survey.is_collated)
    if split.is_stream and not restarts(split, replay.generators):
        return notes.skip(split, "the random draws, as the stream can't be replayed quickly")
    clock = ProbeDeadline(limits.ALIGNMENT_PROBES * split.seconds)
    evidence: dict[SiteName, _Evidence] = defaultdict(_Evidence)
    for seed, (key, other) in zip(range(limits.MAX_REPLAYED), pairwise(cycle(keys)), strict=False):
        fetched = replay.fetch(key, seed)
        if (before := targets_of(fetched[0])) is None:
            continue
        groups = _own_targets(survey, before, targets_of(replay.fetch(other, seed)[0]))
        for name, (sample, read) in _redraws(replay, key, seed, evidence) if groups else ():
            after = targets_of(sample)
            if after and read == fetched[1]:  # Another file may be another view, or another date.
                found = _weigh(evidence[name], key, before, after, groups)
                if found and evidence[name].proves(found):
                    site = name[0] or _likeliest(evidence)
                    return _report(split, notes, site, found, evidence[name].keys[found])
            if clock.is_up() and seed >= limits.MISALIGNED_SAMPLES:
                return notes.skip(split, f"the random draws of all but {seed} samples")
        if evidence and all(each.is_cleared for each in evidence.values()):
            break
    return None


def _likeliest(evidence: dict[SiteName, _Evidence]) -> str:
    """For a fault that whole redraws proved before any one site did."""
    faults = {name: each.faulty for (name, _), each in evidence.items() if name and each.faulty}
    return max(faults, key=faults.__getitem__, default="")


def _redraws(
    replay: Replay, key: Any, seed: int, evidence: dict[SiteName, _Evidence]
) -> Iterator[tuple[SiteName, Fetched]]:
    for site in replay.sites(key, seed)[: limits.MAX_SITES]:
        for attempt in range(2):
            if not evidence[name := (site.name, site.repeat)].is_cleared:
                yield name, replay.redrawn(key, seed, site, attempt)
    # For a generator that is made afresh in each fetch, and so has no site.
    if not evidence[_ALL].is_cleared:
        yield _ALL, replay.fetch(key, seed + limits.MAX_REPLAYED)


def _arrays(targets: Targets) -> dict[str, np.ndarray]:
    boxes = {path: each.rows for path, each in targets.boxes.items()}
    return targets.masks | targets.images | boxes | targets.points


def _own_targets(survey: Survey, targets: Targets, other: Targets | None) -> list[list[str]]:
    """By sort, the fields that depend on the sample. A mask for inpainting is the seed's alone."""
    ours, theirs = _arrays(targets), _arrays(other) if other else {}
    groups = (survey.masks, survey.boxes, survey.points, survey.images)
    present = ([path for path in sorted(group) if path in ours] for group in groups)
    return [paths for paths in present if not all(_is_same(p, ours, theirs) for p in paths)]


def _is_same(path: str, first: dict[str, Any], second: dict[str, Any]) -> bool:
    return path in second and np.array_equal(first[path], second[path])


def _weigh(
    evidence: _Evidence, key: Any, before: Targets, after: Targets, groups: list[list[str]]
) -> Fault | None:
    old, new = _arrays(before), _arrays(after)
    image_is_same = np.array_equal(before.image, after.image)
    for paths in groups:
        path, stayed = paths[0], all(_is_same(each, old, new) for each in paths)
        if stayed == image_is_same:
            continue
        if _is_left_behind(path, before, after) if stayed else _moved_alone(path, before, after):
            if key not in (keys := evidence.keys[path, stayed]):
                keys.append(key)
            evidence.faulty += 1
            return path, stayed
    evidence.sound += not image_is_same
    evidence.unproven += not image_is_same and all(_is_same(path, old, new) for path in old)
    return None


def _is_left_behind(path: str, before: Targets, after: Targets) -> bool:
    target = _arrays(before)[path]
    if path in before.boxes or path in before.points:
        return not _is_centred(target, before.size) and has_moved(before.image, after.image)
    region = target if path in before.masks else None
    return not is_symmetric(target) and has_moved(before.image, after.image, region)


def _is_centred(rows: np.ndarray, size: tuple[int, int]) -> bool:
    """Whether a flip might leave these boxes or points where they are, in some convention."""
    if not len(rows) or not np.isfinite(rows).all() or not np.ptp(rows):
        return True
    sides = np.array(size if np.abs(rows).max() > 2 else (1, 1))
    first, second = rows[:, :2].mean(0), rows[:, -2:].mean(0)
    centres = np.array([first, (first + second) / 2, first + second / 2]) / sides
    return bool((np.abs(centres - 0.5) <= 1 / np.array(size)).any())


def _moved_alone(path: str, before: Targets, after: Targets) -> bool:
    """Only a flip counts, as boxes and masks that are prompts get jitter of their own."""
    old, new = _arrays(before)[path], _arrays(after).get(path)
    if new is None or old.shape != new.shape or is_symmetric(before.image):
        return False
    if np.array_equal(old, new):  # Another crop's target changed, and this one may be symmetric.
        return False
    if path not in before.boxes and path not in before.points:
        return any(np.array_equal(np.flip(old, axis), new) for axis in (-1, -2))
    columns = np.flatnonzero((old != new).any(0))
    if not len(columns) or len(set(columns % 2)) > 1:
        return False
    total = old[:, columns].mean() + new[:, columns].mean()
    return any(abs(total - side) <= 0.02 * side for side in (*before.size, 1))


def _report(split: Split, notes: ProbeResults, site: str, fault: Fault, keys: list[Any]) -> None:
    path, image_moved = fault
    moved, stayed = ("the image", spelled(path))[:: 1 if image_moved else -1]
    notes.report(
        "target-mismatch",
        "error",
        split.place(),
        f"{f'The random draw of {site}' if site else 'A random draw'} moves {moved}, and leaves "
        f"{stayed} where it was. So they no longer line up.",
        "Draw once and apply the result to both: pass them to one call, as in transform(image, "
        "tv_tensors.Mask(mask)), transform(image=image, mask=mask), or keys=[image, label].",
        () if split.is_stream else map(split.identify, keys),
    )
