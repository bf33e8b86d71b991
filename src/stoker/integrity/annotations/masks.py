"""Tells masks from images, by their names and then by their pixels, and pairs the two."""

import re
from collections import defaultdict
from os.path import dirname

from stoker.integrity.annotations import faults, mask_pixels
from stoker.integrity.annotations.pairing import (
    MASK_WORDS,
    WORD_START,
    Partners,
    digits_of,
    stem_of,
    without_affixes,
)
from stoker.integrity.annotations.targets import Annotations, Mask
from stoker.integrity.files.scan import in_children

_IN_FOLDER = re.compile(rf"{WORD_START}(?:{MASK_WORDS})(?![a-z])")
_IN_NAME = re.compile(
    rf"^({MASK_WORDS})(?![a-z])|(?<![a-z])(gt(?:fine|coarse)_\w+$|(?:{MASK_WORDS})(?=(?:_\d)?$))"
)
_IMAGE_FOLDER = re.compile(r"image|img|photo")
#: Classes of people with and without face masks.
_FACE_MASKS = re.compile(r"(with|without|no|non|un)[_ -]?mask")
FILES_TRIED, LOOSER_GAIN = 5, 1.2
_NAMES = (stem_of, without_affixes, digits_of)


def find(found: Annotations) -> None:
    """Moves the masks out of `found.images`."""
    named = _by_series(found)
    tasks = [p for paths in named.values() for p in paths[:: 1 + len(paths) // FILES_TRIED]]
    verdicts = dict(in_children(mask_pixels.looks_like_mask, tasks, "Looking for masks"))
    for series, paths in list(named.items()):
        votes = [verdicts[path] for path in paths if type(verdicts.get(path)) is bool]
        if 2 * sum(votes) <= len(votes):
            del named[series]
    taken = {path for paths in named.values() for path in paths}
    images = [path for path in found.images if path not in taken]
    ways = [Partners(found.inventory, images, way) for way in _NAMES] if named and images else []
    for series, paths in named.items() if ways else ():
        pairs = _paired(ways, images, paths)
        if any(pairs) or "mask" in series:
            found.masks += [Mask(*pair, series) for pair in zip(paths, pairs, strict=True)]
            _note_pairs(found, paths, pairs)
    masks = {mask.path for mask in found.masks}
    found.images = [path for path in found.images if path not in masks]
    found.inventory.examine(masks)


def _paired(ways: list[Partners], images: list[str], masks: list[str]) -> list[str | None]:
    """A looser way to pair must find clearly more images, or it would hide a missing one."""
    best: list[str | None] = [None] * len(masks)
    for way in ways:
        pairs = list(map(way.image_of, masks))
        if len(set(pairs) - {None}) > LOOSER_GAIN * len(set(best) - {None}):
            best = pairs
    return best if any(best) else _by_folder(images, masks)


def _by_series(found: Annotations) -> dict[str, list[str]]:
    folders = {dirname(path): found.inventory.folders_of(path) for path in found.images}
    if any(_FACE_MASKS.match(name.lower()) for names in folders.values() for name in names):
        return {}
    words = {folder: _mask_word(names) for folder, names in folders.items()}
    series = defaultdict(list)
    for path in found.images:
        match = _IN_NAME.search(stem_of(path))
        word, affix = words[dirname(path)], (match[1] or match[2]) if match else ""
        if word or affix:
            series[f"{word} {affix}".strip()].append(path)
    return series


def _mask_word(folders: tuple[str, ...]) -> str:
    """The innermost folder that says what it holds decides."""
    for name in reversed(folders):
        spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
        if words := _IN_FOLDER.findall(name.lower()) or _IN_FOLDER.findall(spaced.lower()):
            return " ".join(words)
        if _IMAGE_FOLDER.search(name.lower()):
            break
    return ""


def _by_folder(images: list[str], masks: list[str]) -> list[str | None]:
    """For a folder for each sample, with one image and a mask for each object."""
    own = defaultdict(list)
    for image in images:
        own[dirname(dirname(image))].append(image)
    beside = (own[dirname(dirname(mask))] for mask in masks)
    return [found[0] if len(found) == 1 else None for found in beside]


def _note_pairs(found: Annotations, paths: list[str], images: list[str | None]) -> None:
    if not any(images):
        example = f"no image is named like {paths[0]}"
        found.log.skipped.append(f"Whether masks fit their images, as {example}.")
        return
    found.partnered["mask"].update(filter(None, images))
    for path, image in zip(paths, images, strict=True):
        if image is None:
            found.log.add(faults.NO_IMAGE, found.where(path), [path])
