"""Reads whatever annotations a folder has, and checks them once its images have been scanned."""

import re
from os.path import dirname

import numpy as np

from stoker.integrity.annotations import (
    box_findings,
    coco,
    lists,
    mask_findings,
    masks,
    partners,
    pictures,
    voc,
    yolo,
    yolo_config,
)
from stoker.integrity.annotations.pairing import NamedImages, Partners
from stoker.integrity.annotations.targets import ALL, Annotations, Size
from stoker.integrity.files.inventory import Inventory
from stoker.integrity.files.items import Collection, ImageItem, apart_from_splits
from stoker.integrity.log import CheckLog, listed
from stoker.units import count

#: Folders of pictures that are neither inputs nor masks: a trainer's plots, previews, depth maps.
_OTHER_PICTURES = re.compile(r"runs|depths?|disparity|.*visuali[sz]ations?", re.IGNORECASE)


def read(inventory: Inventory, log: CheckLog, only_listed: bool) -> Annotations | None:
    """None if the images have no annotations.

    Args:
        only_listed: Leave out the images that no annotation file names.
    """
    found = Annotations(inventory, log)
    configs = yolo_config.read_all(found)
    found.images = [
        image
        for image in inventory.images()
        if image in found.listed
        or not any(map(_OTHER_PICTURES.fullmatch, inventory.folders_of(image)))
    ]
    if not only_listed:
        masks.find(found)
    named = NamedImages(inventory, found.images)
    for config in configs:
        for split, file in config.lists:
            inventory.examine([file])
            if not (images := lists.images_in(found, named, file, split)):
                lists.report_empty(found, file, split)
            for image in images:
                found.listed[image].add(split)
                config.images.add(image)
    coco.read(found, named)
    if inventory.files(".txt", ".xml"):
        by_name = Partners(inventory, found.images)
        yolo.read(found, by_name, configs)
        voc.read(found, by_name)
    is_annotated = found.boxes or found.masks or any(found.partnered.values())
    if not (is_annotated or only_listed or (found.listed and not _are_classes(found))):
        return None
    if only_listed:
        found.images = [image for image in found.images if image in found.listed]
    elif not any(found.listed.values()):
        lists.read(found, named)
    return found


def _are_classes(found: Annotations) -> bool:
    """A data.yaml with no label files may describe class folders."""
    places = {dirname(image): splits for image, splits in found.listed.items()}
    return len(places) > len(set().union(*places.values()))


def images_of(found: Annotations) -> Collection:
    """An image that two splits name is scanned for each, and so shows as a leak."""
    paths = sorted({*found.listed, *found.images})
    items = [ImageItem(path, split) for path in paths for split in found.splits_of(path)]
    found.inventory.examine(paths)
    if any(item.split != ALL for item in items):
        annotated = set().union(*found.partnered.values())
        outside = {i.name: None for i in items if i.split == ALL and i.name not in annotated}
        items = apart_from_splits([item for item in items if item.name not in outside])
        if outside:
            nouns = count(len(outside), "image")
            found.log.skipped.append(f"{nouns} with no split or annotation: {listed(outside, 3)}.")
    # Ultralytics turns images upright, and reads them with OpenCV.
    return Collection(items, ignored=("turned",) * (yolo.LAYOUT.name in found.partnered))


def check(
    found: Annotations, items: list[ImageItem], sizes: np.ndarray, cluster: str | None, whole: bool
) -> None:
    """`sizes` are the scan's. Unless it was of the `whole` set, only its images' masks are read."""
    known = {
        str(item.name): Size((width, height), bool(is_sideways))
        for item, (width, height, is_sideways) in zip(items, sizes.tolist(), strict=True)
        if width
    }
    partners.check(found)
    box_findings.check(found, known)
    chosen = [mask for mask in found.masks if whole or mask.image in known]
    mask_findings.check(found, chosen, known, cluster)
    pictures.draw(found, known)
    found.log.counts.update(box=sum(len(e.classes) for e in found.boxes), mask=len(chosen))
    if layouts := listed(entry.layout.name for entry in found.boxes):
        found.log.checks.append(
            f"{layouts} annotations: malformed ones; boxes that are empty, outside the image or in "
            "another convention; classes; stated sizes; files that lack their partner."
        )
    if chosen:
        found.log.checks.append(
            "Masks: damage; sizes; blended, stray and mixed values; files that lack their partner."
        )
