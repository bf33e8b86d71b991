"""Checks masks against their images, and against each other."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from itertools import pairwise

from stoker.findings import Finding
from stoker.integrity.annotations import faults, mask_pixels
from stoker.integrity.annotations.mask_pixels import MaskSummary
from stoker.integrity.annotations.targets import Annotations, Mask, Size
from stoker.integrity.files.file_findings import unreadable
from stoker.integrity.files.scan import in_children
from stoker.integrity.log import Fault, listed
from stoker.processes.pool import LostTask
from stoker.units import count

#: What VOC's borders have, and most losses are told to ignore.
IGNORED = 255
#: A blend that is a real class elsewhere may be a thin object, unless this share of masks has one.
BLENDED_MASKS = 0.25
#: Fewer values that are never more than an edge may be classes for borders.
MADE_UP_VALUES = 3
#: With no list of classes, a value is stray if it is above this and twice the next lower one, and
#: at most this share of the masks has it.
LOWEST_STRAY, STRAY_MASKS = 20, 0.2
_INSTANCES = re.compile(r"object|instance|panoptic")

Series = dict[Mask, MaskSummary]
Problem = tuple[Fault, Mask, str]


def check(
    found: Annotations, masks: list[Mask], sizes: Mapping[str, Size], cluster: str | None
) -> None:
    paths = [mask.path for mask in masks]
    summaries = dict(in_children(mask_pixels.summarise, paths, "Decoding masks", None, cluster))
    by_series: dict[str, Series] = defaultdict(dict)
    damage = {}
    for mask in masks:
        if isinstance(summary := summaries[mask.path], LostTask):
            damage[mask.path] = f"decoding it failed: {summary}"
        elif summary.damage:
            damage[mask.path] = summary.damage
        else:
            by_series[mask.series][mask] = summary
    if damage:
        where = listed(map(found.where, damage))
        found.log.findings.append(unreadable(where, [*damage], [*damage.values()], len(masks)))
    for name, series in by_series.items():
        problems = [*_other_sizes(series, sizes), *_blends(found, series)]
        blended = {mask for fault, mask, _ in problems if fault is faults.BLENDED_MASK}
        problems += _encodings({m: s for m, s in series.items() if m not in blended})
        if not _INSTANCES.search(name):
            explained = {mask for fault, mask, _ in problems if fault is not faults.MASK_SIZE}
            problems += _strays(found, {m: s for m, s in series.items() if m not in explained})
        for fault, mask, reason in problems:
            names = [mask.path, *filter(None, [mask.image])]
            found.log.add(fault, found.where(mask.image or mask.path), names, reason)
        found.log.findings += _all_empty(found, series)


def _other_sizes(series: Series, sizes: Mapping[str, Size]) -> Iterator[Problem]:
    for mask, summary in series.items():
        if (size := sizes.get(mask.image or "")) and summary.size not in (
            size.stored,
            size.upright,
        ):
            reason = "the mask is {}x{} and the image is {}x{}".format(*summary.size, *size.stored)
            yield faults.MASK_SIZE, mask, reason


def _blends(found: Annotations, series: Series) -> Iterator[Problem]:
    real = {value for s in series.values() if not s.blended for value in s.solid}
    blends = {value for summary in series.values() for value in summary.blended}
    splits = {mask: found.where(mask.image or mask.path) for mask in series}
    totals, blended = (
        Counter(splits.values()),
        Counter(splits[m] for m in series if series[m].blended),
    )
    # One value that seldom fills an area is a class for the borders between two others.
    filled = sum(bool(blends & summary.solid) for summary in series.values())
    is_border = len(blends) == 1 and 2 * filled < len(series)
    # Many public sets come as JPEGs in black and white, for the dataset to threshold.
    is_public = all(s.is_jpeg and s.is_black_and_white for s in series.values()) and any(
        max(summary.values) > IGNORED // 2 for summary in series.values()
    )
    of_jpeg = faults.JPEG_MASK if is_public else faults.BLENDED_MASK
    for mask, summary in series.items():
        is_usual = blended[splits[mask]] >= max(3, BLENDED_MASKS * totals[splits[mask]])
        is_made_up = len(summary.blended - real - summary.solid) >= MADE_UP_VALUES
        if summary.is_jpeg and len(summary.values - summary.solid) >= MADE_UP_VALUES:
            yield of_jpeg, mask, f"JPEG has left {len(summary.values):,} values"
        elif summary.blended and not is_public and (is_made_up or (is_usual and not is_border)):
            which = count(len(summary.blended), "colour")
            which = which if summary.is_colour else listed(sorted(summary.blended))
            yield faults.BLENDED_MASK, mask, f"thin lines between other values have {which}"


def _encodings(series: Series) -> Iterator[Problem]:
    """Colours among numbers, or 255 among masks that have 1 for the same class."""
    ways = {mask: "colours" if s.is_colour else "one channel" for mask, s in series.items()}
    if len(set(ways.values())) == 1:
        values = {mask: s.values - {0} for mask, s in series.items() if s.values - {0}}
        is_binary = all(own in ({1}, {IGNORED}) for own in values.values())
        ways = {mask: f"0 and {max(own)}" for mask, own in values.items() if is_binary}
    for usual, _ in Counter(ways.values()).most_common(1):
        for mask, way in ways.items():
            if way != usual:
                yield faults.OTHER_ENCODING, mask, f"the mask has {way}, and most have {usual}"


def _strays(found: Annotations, series: Series) -> Iterator[Problem]:
    series = {m: s for m, s in series.items() if not s.is_colour and max(s.values) <= IGNORED}
    if not series:
        return
    names = found.class_list(next(iter(series)).path)
    if names:  # It may leave out the background.
        highest = len(names) - any("background" in name.lower() for name in names)
    else:
        values = sorted({0, *(value for s in series.values() for value in s.values)} - {IGNORED})
        gaps = (low for low, high in pairwise(values) if high > max(2 * low, LOWEST_STRAY))
        highest = next(gaps, IGNORED)
    strays = {m: {v for v in s.values if highest < v < IGNORED} for m, s in series.items()}
    strays = {mask: own for mask, own in strays.items() if own}
    if len(strays) <= (0.5 if names else STRAY_MASKS) * len(series):
        for mask, own in strays.items():
            known = f"the classes go up to {highest}" if highest else "the others have 0 and 255"
            yield faults.STRAY_VALUE, mask, f"the mask has {listed(sorted(own))}, and {known}"


def _all_empty(found: Annotations, series: Series) -> Iterator[Finding]:
    """Cityscapes has blank masks for its test images."""
    by_split = defaultdict(list)
    for mask, summary in series.items():
        by_split[found.where(mask.image or mask.path)].append(summary.values)
    for split, values in by_split.items():
        if (
            split != "test"
            and len(values) >= faults.MANY_BLANK
            and len(frozenset().union(*values)) == 1
        ):
            proof = f"All {len(values):,} masks hold one and the same value."
            fix = "Look for a division by 255 or a threshold in the code that wrote them."
            yield Finding("bad-targets", "error", split, proof, fix)
