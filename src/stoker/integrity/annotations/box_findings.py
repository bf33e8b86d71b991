"""Checks the boxes of annotation files, and their classes."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping

import numpy as np

from stoker.integrity import boxes
from stoker.integrity.annotations import faults, voc
from stoker.integrity.annotations.targets import Annotations, ImageBoxes, Size
from stoker.integrity.files.labels.columns import meaning
from stoker.integrity.log import Fault

#: For boxes in shares of the sides, in an image that was not decoded.
NOMINAL_SIZE = (1000, 1000)
#: With fewer training boxes for each class, a class may be absent by chance.
BOXES_A_CLASS = 10


def frame_of(entry: ImageBoxes, size: Size | None) -> tuple[float, float]:
    """The width and height that its boxes refer to. NaN if that is not known."""
    if size:
        return size.stored if entry.size == size.stored else size.upright
    if entry.size and min(entry.size) > 0:
        return entry.size
    return NOMINAL_SIZE if entry.layout.convention.normalised else (np.nan, np.nan)


def check(found: Annotations, sizes: Mapping[str, Size]) -> None:
    groups = defaultdict(list)
    for entry in found.boxes:
        groups[entry.layout, split_of(found, entry)].append(entry)
    for (_, split), entries in groups.items():
        for fault, entry, reason in _problems(entries, sizes):
            found.log.add(fault, split, [entry.image, entry.file], reason)
    _check_classes(found, groups)


def split_of(found: Annotations, entry: ImageBoxes) -> str:
    return entry.split or found.where(entry.image)


def _problems(
    entries: list[ImageBoxes], sizes: Mapping[str, Size]
) -> Iterator[tuple[Fault, ImageBoxes, str]]:
    frames = []
    for entry in entries:
        size = sizes.get(entry.image)
        if size and entry.size not in (None, size.stored, size.upright):
            told = "the image is {}x{}, and the annotation says {:g}x{:g}"
            yield faults.OTHER_SIZE, entry, told.format(*size.stored, *entry.size)  # type: ignore[misc]
            size = None  # Its boxes are judged by the stated size, so that one fault is named once.
        frames.append(frame_of(entry, size))
    owners = np.repeat(np.arange(len(entries)), [len(entry.classes) for entry in entries])
    numbers = np.frombuffer(b"".join(entry.numbers for entry in entries)).reshape(-1, 4)
    layout, sides = entries[0].layout, np.array(frames, np.float64)[owners]
    for fault, wrong in _flags(numbers, sides, entries[0]).items():
        places = np.flatnonzero(wrong)
        for place in places[np.unique(owners[places], return_index=True)[1]]:
            box = ", ".join(f"{number:g}" for number in numbers[place])
            frame = " in {:g}x{:g}".format(*sides[place])
            is_plain = layout.convention.normalised or np.isnan(sides[place, 0])
            yield fault, entries[owners[place]], f"the box is {box}{frame * (not is_plain)}"


def _flags(numbers: np.ndarray, sides: np.ndarray, first: ImageBoxes) -> dict[Fault, np.ndarray]:
    name, stated = first.layout
    found = boxes.faults(numbers, sides, stated)
    if other := boxes.other_convention(numbers, sides, stated):
        what = f"with boxes in another convention. They fit {other}, but {name} has {stated}"
        return {Fault("bad-targets", "error", "image", what, "Convert the boxes."): found.wrong}
    points = boxes.corners(numbers, sides, stated)
    with np.errstate(all="ignore"):
        clipped = points.clip(0, np.tile(sides, 2))
        inside, whole = ((each[:, 2:] - each[:, :2]).prod(1) for each in (clipped, points))
        is_lost = ~(2 * inside >= whole)
    return {
        faults.EMPTY_BOX: found.empty,
        faults.OUTSIDE_BOX: found.outside & is_lost,
        faults.OVERHANGING_BOX: found.outside & ~is_lost,
    }


def _check_classes(found: Annotations, groups: Mapping[tuple, list[ImageBoxes]]) -> None:
    counts = {key: Counter(c for e in own for c in e.classes) for key, own in groups.items()}
    reported = {case.names[0] for case in found.log.cases.get(faults.UNKNOWN_CLASS, ())}
    everywhere = sum(
        (own for (layout, _), own in counts.items() if layout == voc.LAYOUT), Counter()
    )
    spellings = {meaning(name): name for name, _ in everywhere.most_common()[::-1]}
    for (layout, split), entries in groups.items():
        if own := counts[layout, split]:
            found.log.class_counts.setdefault(split, dict(sorted(own.items())))
        trained = counts.get((layout, "train"), Counter())
        can_tell = split in ("val", "test") and 0 < BOXES_A_CLASS * len(trained) <= trained.total()
        odd = {
            n: (faults.UNTRAINED_CLASS, f"the class is {n}")
            for n in own
            if can_tell and n not in trained
        }
        for name in own if layout == voc.LAYOUT else ():
            if (usual := spellings[meaning(name)]) != name:
                odd[name] = faults.RESPELLED_CLASS, f"the class is {name}, and elsewhere {usual}"
        for entry in entries if odd else ():
            if entry.image not in reported:
                for fault, reason in dict(odd[n] for n in entry.classes if n in odd).items():
                    found.log.add(fault, split, [entry.image, entry.file], reason)
