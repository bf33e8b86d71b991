"""Thumbnails of images with their boxes and masks, for the page."""

import os
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from stoker.integrity import boxes, thumbnails
from stoker.integrity.annotations import mask_pixels
from stoker.integrity.annotations.box_findings import frame_of
from stoker.integrity.annotations.targets import Annotations, ImageBoxes, Size
from stoker.integrity.files import decoding
from stoker.integrity.files.items import ImageItem
from stoker.integrity.files.scan import GROUPS_PICTURED, in_children
from stoker.integrity.log import listed

EXAMPLES = 16


class _Drawing(NamedTuple):
    image: str
    size: Size
    entry: ImageBoxes | None
    mask: str | None


def draw(found: Annotations, sizes: Mapping[str, Size]) -> None:
    entries = {entry.image: entry for entry in found.boxes[::-1] if entry.classes}
    masks = {mask.image: mask.path for mask in found.masks[::-1] if mask.image}
    image_of = {mask.path: mask.image for mask in found.masks}
    annotated = [image for image in sizes if image in entries or image in masks]
    examples = annotated[:: max(1, len(annotated) // EXAMPLES)][:EXAMPLES]
    faulty = [c.names[0] for own in found.log.cases.values() for c in own[:GROUPS_PICTURED]]
    drawings = {}
    for name in map(str, (*examples, *faulty)):
        if (image := image_of.get(name) or name) in sizes:
            mask = name if name in image_of else masks.get(image)
            drawings[name] = _Drawing(image, sizes[image], entries.get(image), mask)
    made = dict(in_children(_thumbnail, list(drawings), "Drawing annotations", drawings))
    made = {name: url for name, url in made.items() if isinstance(url, str)}
    found.log.thumbnails |= {str(name): made[name] for name in faulty if name in made}
    for image in filter(made.__contains__, examples):
        classes = listed(entries[image].classes, 3) if image in entries else ""
        found.log.examples.append((made[image], classes or os.path.basename(image)))


def _thumbnail(drawings: Mapping[str, _Drawing], name: str) -> str:
    path, size, entry, mask = drawings[name]
    image = decoding.load_image((), ImageItem(path, ""), thumbnails.SIDE)
    targets: dict[str, Any] = {}
    if entry:
        frame, convention = frame_of(entry, size), entry.layout.convention
        wrong = boxes.faults(entry.numbers, frame, convention).wrong
        targets = {"boxes": boxes.corners(entry.numbers, frame, convention), "wrong": wrong}
        targets["size"] = frame
    with suppress(decoding.DamagedImage, decoding.UnsupportedImage):
        targets["mask"] = np.asarray(mask_pixels.load(mask)[0]) if mask else None
    return thumbnails.encoded(thumbnails.annotated(image, **targets))
