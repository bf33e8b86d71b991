"""Reads the lists of each split's recordings: `train.tsv`, `dev_manifest.json` and the like."""

import re
from collections import defaultdict
from collections.abc import Sequence
from os.path import basename

from stoker.integrity.annotations.pairing import NamedImages
from stoker.integrity.annotations.targets import lines_of
from stoker.integrity.audio.decoding import SUFFIXES
from stoker.integrity.files.inventory import Inventory
from stoker.integrity.log import CheckLog, listed
from stoker.splits import role_of

_TEXT_SUFFIXES = (".tsv", ".csv", ".txt", ".jsonl", ".json")
_CELL = re.compile(r'[^\t,;|"]+')
_UP_TO_SUFFIX = re.compile(rf".+?(?:{'|'.join(map(re.escape, SUFFIXES))})(?!\S)", re.IGNORECASE)


def splits_of(inventory: Inventory, paths: Sequence[str], log: CheckLog) -> dict[str, list[str]]:
    """For each recording that is here or is listed, its splits. Empty if no list tells them."""
    here, by_split = NamedImages(inventory, paths), defaultdict[str, dict[str, list[str]]](dict)
    for file in inventory.files(*_TEXT_SUFFIXES):
        if (role := role_of(basename(file))) and (named := here.find(_names(file), file, role)):
            by_split[role][file] = named
    # Several lists for one split are folds, each of which divides the same recordings anew.
    if not by_split or any(len(own) > 1 for own in by_split.values()):
        return {}
    splits = defaultdict(list)
    for split, own in by_split.items():
        for path in dict.fromkeys(*own.values()):
            splits[path].append(split)
    files = [file for own in by_split.values() for file in own]
    inventory.examine(files)
    log.checks.append(f"{listed(files)}: recordings that are missing, or in several splits.")
    log.unexamined.append(f"All but the names of recordings in {listed(files)}.")
    # Speech Commands lists only what is held out.
    rest = "all" if "train" in by_split else "train"
    return {path: [rest] for path in paths} | splits


def _names(file: str) -> list[str]:
    """The first name of a recording on each line."""
    try:
        lines = lines_of(file)
    except OSError:
        return []
    cells = (_CELL.findall(line.replace("\\/", "/").replace("\\\\", "/")) for line in lines)
    names = (next(filter(None, map(_UP_TO_SUFFIX.match, own)), None) for own in cells)
    return [name[0].strip() for name in names if name]
