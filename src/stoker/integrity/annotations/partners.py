"""Finds the images that lack a label file, an entry or a mask."""

from collections import defaultdict
from os.path import dirname

from stoker.integrity.annotations import faults, yolo
from stoker.integrity.annotations.targets import Annotations
from stoker.integrity.log import Fault

#: Ultralytics advises up to a tenth of backgrounds. Past this share, labels were probably lost.
MOST_BACKGROUNDS = 0.5


def check(found: Annotations) -> None:
    """An image needs one partner of any kind, unless a list for a task names it."""
    kinds = {kind: images for kind, images in found.partnered.items() if images}
    by_place = defaultdict(list)
    for image in found.images:
        by_place[found.where(image), dirname(image)].append(image)
    splits = {kind: {found.where(image) for image in images} for kind, images in kinds.items()}
    annotated = set().union(*kinds.values())
    if (
        "mask" in found.promised and "mask" in kinds
    ):  # VOC's lists are for classes and objects alike.
        by_series = defaultdict(set)
        for mask in found.masks:
            by_series[mask.series].add(mask.image or "")
        kinds["mask"] = set.intersection(*by_series.values())
    for (split, _), images in by_place.items():
        for kind, having in kinds.items():
            lacking = [image for image in images if image not in having]
            if kind in found.promised:
                lacking = [image for image in lacking if image in found.promised[kind]]
            elif len(lacking) == len(images) and not _needs_some(split, splits[kind]):
                continue
            else:
                lacking = [image for image in lacking if image not in annotated]
                annotated.update(lacking)
            for image in lacking:
                found.log.add(_fault(kind, len(lacking) / len(images)), split, [image])


def _needs_some(split: str, annotated: set[str]) -> bool:
    """Test images often come without answers, and so do the sound ones of anomaly detection."""
    learned = {"train", "val"}
    return split in learned - annotated and bool(learned & annotated)


def _fault(kind: str, share: float) -> Fault:
    if kind == yolo.LAYOUT.name and share <= MOST_BACKGROUNDS:
        return faults.BACKGROUND
    return faults.NO_MASK if kind == "mask" else faults.NO_ANNOTATION
