"""Checks recordings: damage, silence, sample rates and copies."""

import math
import os
import re
from collections import Counter, defaultdict
from collections.abc import Sequence

from stoker.errors import require
from stoker.integrity import copy_findings
from stoker.integrity.audio import decoding, manifests
from stoker.integrity.audio.decoding import AudioSummary
from stoker.integrity.copy_findings import CopyMember
from stoker.integrity.files.file_findings import unreadable
from stoker.integrity.files.inventory import Inventory, shared_start
from stoker.integrity.files.items import Collection, ImageItem, apart_from_splits
from stoker.integrity.files.scan import in_children
from stoker.integrity.log import CheckLog, Fault, listed
from stoker.processes.pool import LostTask
from stoker.splits import role_of

#: From the lowest sample to the highest: ten steps of 16-bit audio, which leaves room for dither.
SILENT_SPAN = 10 / 2**15
_FOLD = re.compile(r"fold[_ -]?\d+", re.IGNORECASE)

SILENT = Fault(
    "bad-values",
    "warning",
    "recording",
    "with nothing but silence",
    "Replace them, or leave them out.",
)
NOT_FINITE = Fault(
    "bad-values",
    "error",
    "recording",
    "with NaN or infinity",
    "Replace them, or leave them out: one makes every weight NaN.",
)
OTHER_RATE = Fault(
    "bad-values",
    "warning",
    "recording",
    "at another sample rate than the rest",
    "Resample them, unless the dataset does: the model would hear them at the wrong speed.",
)
OTHER_CHANNELS = Fault(
    "bad-values",
    "note",
    "recording",
    "with another number of channels than the rest",
    "Mix all down to one channel when they are loaded.",
)


def in_folders(inventory: Inventory, paths: Sequence[str], log: CheckLog) -> Collection:
    """Folders are classes where each recording lies just one folder below its split."""
    inventory.examine(paths)
    firsts = {os.path.dirname(path): path for path in paths}
    shared, below = shared_start(*map(inventory.folders_of, firsts.values())), {}
    for folder, path in firsts.items():
        names, split = inventory.folders_of(path)[shared:], inventory.split_of(path)
        below[folder] = names[1:] if split and names and role_of(names[0]) == split else names
    are_classes = all(len(names) == 1 and not _FOLD.fullmatch(names[0]) for names in below.values())
    labels = {folder: names[0] for folder, names in below.items() if are_classes}
    splits = {path: [inventory.split_of(path) or "all"] for path in paths}
    if not any(map(inventory.split_of, firsts.values())):
        splits = manifests.splits_of(inventory, paths, log) or splits
    items = [
        ImageItem(path, split, labels.get(os.path.dirname(path)))
        for path, own in splits.items()
        for split in own
    ]
    return Collection(apart_from_splits(items))


def check(recordings: Collection, log: CheckLog, cluster: str | None) -> None:
    require("soundfile", "audio")
    items = recordings.items
    done = dict(
        in_children(decoding.summarise, items, "Decoding audio", recordings.arrays, cluster)
    )
    good, damage = {}, {}
    for item in items:
        if isinstance(summary := done[item], LostTask):
            damage[item] = f"decoding it failed: {summary}"
        elif summary.damage:
            damage[item] = summary.damage
        else:
            good[item] = summary
    if damage:
        where, names = listed(item.split for item in damage), [item.name for item in damage]
        log.findings.append(unreadable(where, names, list(damage.values()), len(items)))
    _check_values(good, log)
    _check_copies(good, log)
    log.counts["recording"] += len(items)
    log.checks.append(
        "Recordings: empty, damaged or cut short; silence; sample rates and channels; copies with "
        "equal samples, in any format."
    )
    log.skipped.append("Copies of recordings that were resampled, trimmed or compressed with loss.")


def _check_values(good: dict[ImageItem, AudioSummary], log: CheckLog) -> None:
    rates, channels = (
        Counter(s.rate for s in good.values()),
        Counter(s.channels for s in good.values()),
    )
    rate, width = (max(each, key=each.__getitem__, default=0) for each in (rates, channels))
    for item, summary in good.items():
        if not math.isfinite(summary.span):
            log.add(NOT_FINITE, item.split, [item.name])
        elif summary.span <= SILENT_SPAN and "silence" not in (item.label or "").lower():
            log.add(SILENT, item.split, [item.name])
        if summary.rate != rate:
            reason = f"the rate is {summary.rate:,} Hz, and {rates[rate]:,} have {rate:,} Hz"
            log.add(OTHER_RATE, item.split, [item.name], reason)
        if summary.channels != width:
            reason = f"the number is {summary.channels}, and {channels[width]:,} have {width}"
            log.add(OTHER_CHANNELS, item.split, [item.name], reason)


def _check_copies(good: dict[ImageItem, AudioSummary], log: CheckLog) -> None:
    by_digest = defaultdict(list)
    for item, summary in good.items():
        if summary.span > SILENT_SPAN:
            by_digest[summary.digest].append(CopyMember(*item[:3]))
    groups = [(members, 1.0) for members in by_digest.values() if len(members) > 1]
    log.findings += copy_findings.of_groups(groups, "recording")
