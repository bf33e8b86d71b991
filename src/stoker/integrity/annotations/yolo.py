"""Reads YOLO's label files: a row for each box, polygon, rotated box or pose."""

import math
from array import array
from collections import defaultdict
from functools import cache
from os.path import basename, dirname
from pathlib import Path

from stoker.integrity.annotations import faults
from stoker.integrity.annotations.pairing import Partners
from stoker.integrity.annotations.targets import (
    CLASS_LISTS,
    Annotations,
    ImageBoxes,
    Layout,
    lines_of,
)
from stoker.integrity.annotations.yolo_config import YoloConfig
from stoker.integrity.boxes import Convention
from stoker.integrity.log import Fault

LAYOUT = Layout("YOLO", Convention("cxcywh", normalised=True))
FILES_TRIED = 20
#: The corners of a rotated box may pass the edge by this share of the side.
CORNER_SLACK = 0.25


def read(found: Annotations, partners: Partners, configs: list[YoloConfig]) -> None:
    files = [f for f in found.inventory.files(".txt") if basename(f).lower() not in CLASS_LISTS]
    images = {file: partners.image_of(file) for file in files}
    paired = {file: image for file, image in images.items() if image}
    # Without a data.yaml, text beside images may be captions, or another tool's rows.
    is_described = any(c.images.intersection(paired.values()) for c in configs)
    if not is_described and not _hold_rows(list(paired)):
        return
    by_image = {image: config for config in configs[::-1] for image in config.images}

    @cache
    def beside(folder: str) -> YoloConfig:
        names = found.class_list(f"{folder or '.'}/labels")
        return configs[0] if configs else YoloConfig("", dict(enumerate(names)) if names else None)

    for file, image in paired.items():
        _read_file(found, file, image, by_image.get(image) or beside(dirname(file)))
        if image in by_image and not _is_in_place(dirname(file), dirname(image)):
            found.log.add(faults.MISPLACED_LABELS, found.where(image), [image, file])
    _check_for_objects(found)
    folders = set(map(dirname, paired))
    for file in files:
        is_label = dirname(file) in folders or "labels" in found.inventory.folders_of(file)
        if file not in paired and is_label and _hold_rows([file], if_empty=True):
            found.inventory.examine([file])
            found.log.add(faults.NO_IMAGE, found.where(file), [file])


@cache
def _is_in_place(labels: str, images: str) -> bool:
    """Darknet looks beside the image, and Ultralytics swaps the last `images` for `labels`."""
    own, theirs = (f"{Path(folder).absolute().as_posix()}/" for folder in (labels, images))
    return own in (theirs, "/labels/".join(theirs.rsplit("/images/", 1)))


def _check_for_objects(found: Annotations) -> None:
    by_split = defaultdict(list)
    for entry in found.boxes:
        if entry.layout == LAYOUT:
            by_split[found.where(entry.image)].append(entry)
    for split, own in by_split.items():
        if split != "test" and len(own) >= faults.MANY_BLANK and not any(e.classes for e in own):
            found.log.add(faults.NO_OBJECTS, split, [dirname(own[0].file)])


def _hold_rows(files: list[str], if_empty: bool = False) -> bool:
    firsts: list[str] = []
    for file in files:
        try:
            firsts += lines_of(file)[:1]
        except OSError:
            continue
        if len(firsts) >= FILES_TRIED:
            break
    rows = [words for words in map(str.split, firsts) if len(words) >= 5 and words[0].isdecimal()]
    is_row = [all(word.strip("+-.,eE0123456789") == "" for word in words) for words in rows]
    # Other tools' rows of numbers start with a coordinate, and are all in pixels.
    shares = sum(len(words) == 5 or "." in words[1] for words in rows)
    return 2 * min(sum(is_row), shares) > len(firsts) if firsts else if_empty


def _read_file(found: Annotations, file: str, image: str, config: YoloConfig) -> None:
    found.inventory.examine([file])
    found.partnered[LAYOUT.name].add(image)
    try:
        rows = lines_of(file)
    except OSError as error:
        found.log.add(faults.DAMAGED, found.where(image), [file], f"reading says: {error.strerror}")
        return
    numbers, classes = array("d"), []
    problems: dict[Fault, str] = {}
    for row in rows:
        try:
            number, box = _parsed(row, config.keypoint_numbers)
        except ValueError as error:
            problems.setdefault(faults.MALFORMED, f'the row "{row[:50]}" {error}')
            continue
        if number < 0 or (config.names is not None and number not in config.names):
            known = f", and the list has {len(config.names):,}" if config.names else ""
            problems.setdefault(faults.UNKNOWN_CLASS, f"the class is {number}{known}")
        numbers.extend(box)
        classes.append((config.names or {}).get(number) or str(number))
    found.boxes.append(ImageBoxes(LAYOUT, image, file, numbers, classes))
    for fault, reason in problems.items():
        found.log.add(fault, found.where(image), [image, file], reason)


def _parsed(row: str, keypoint_numbers: int) -> tuple[int, list[float]]:
    """Its class, and the box around whatever it describes."""
    try:
        number, *values = map(float, row.split())
    except ValueError:
        raise ValueError("is not numbers with spaces between them") from None
    if not number.is_integer():
        raise ValueError("does not start with a class number")
    if keypoint_numbers and len(values) != 4 + keypoint_numbers:
        raise ValueError(
            f"has {len(values) + 1} numbers, and kpt_shape needs {5 + keypoint_numbers}"
        )
    # A fifth number is a confidence or a track.
    if keypoint_numbers or len(values) in (4, 5) or _has_keypoints(values):
        return int(number), values[:4]
    if len(values) < 6 or len(values) % 2:
        raise ValueError(f"has {len(values) + 1} numbers, which make no box or polygon")
    return int(number), _around(values)


def _has_keypoints(values: list[float]) -> bool:
    """Each is x, y and a visibility."""
    return len(values) > 4 and len(values) % 3 == 1 and set(values[6::3]) <= {0, 1, 2}


def _around(points: list[float]) -> list[float]:
    if math.isnan(sum(points)):
        return [math.nan] * 4
    if len(points) == 8 and min(points) >= -CORNER_SLACK and max(points) <= 1 + CORNER_SLACK:
        points = [min(max(value, 0), 1) for value in points]
    (left, right), (top, bottom) = ((min(each), max(each)) for each in (points[::2], points[1::2]))
    return [(left + right) / 2, (top + bottom) / 2, right - left, bottom - top]
