"""One real batch, and several draws of a few samples, as the model sees them."""

from typing import Any, TypedDict

import numpy as np
from PIL import Image

from stoker.inspection.datasets import walk
from stoker.integrity import thumbnails
from stoker.integrity.pipeline import limits
from stoker.integrity.pipeline.images import as_channels, picture_field, visible
from stoker.integrity.pipeline.label_fields import label_in
from stoker.integrity.pipeline.labels import class_map
from stoker.integrity.pipeline.samples import fields_of
from stoker.integrity.pipeline.spatial.box_checks import BoxCheck
from stoker.integrity.pipeline.spatial.collated import collated
from stoker.integrity.pipeline.spatial.survey import Survey
from stoker.integrity.pipeline.spatial.targets import Targets, targets_of
from stoker.integrity.pipeline.split import ProbeDeadline, ProbeResults, Split


class PreviewImage(TypedDict):
    #: A data URL.
    image: str
    label: str


class Preview(TypedDict):
    batch: list[PreviewImage]
    #: For each of a few samples, several draws of it.
    draws: list[list[PreviewImage]]


def preview(split: Split, _: ProbeResults, keys: list[Any], survey: Survey) -> Preview:
    """`keys` are the first batch's."""
    parts = (part.value for part in walk(split.dataset))
    normalize = next((part for part in parts if type(part).__name__ == "Normalize"), None)
    names = {number: name for name, number in (class_map(split) or {}).items()}
    clock = ProbeDeadline(split.seconds)
    box_checks = [BoxCheck(split, path, seen) for path, seen in survey.boxes.items()]

    def shown(key: Any) -> PreviewImage:
        fields = fields_of(sample := split.dataset[key])
        targets = targets_of(collated(split, sample) if survey.is_collated else sample)
        if targets and (survey.masks or survey.boxes):
            image = _with_targets(targets, survey, box_checks, normalize)
        else:
            channels: Any = as_channels(fields[picture_field(fields) or ""])
            image = Image.fromarray(visible(channels, normalize))
        label = label_in(fields)
        caption = "" if label is None else names.get(label, str(label))
        return {"image": thumbnails.encoded(image), "label": caption}

    batch = [shown(key) for key in keys[: limits.PREVIEW_BATCH] if not clock.is_up()]
    redrawn = keys[: limits.PREVIEW_SAMPLES] if not clock.is_up() else []
    return {
        "batch": batch,
        "draws": [[shown(k) for _ in range(limits.PREVIEW_DRAWS)] for k in redrawn],
    }


def _with_targets(
    targets: Targets, survey: Survey, box_checks: list[BoxCheck], normalize: Any
) -> Image.Image:
    mask = next((targets.masks[path] for path in survey.masks if path in targets.masks), None)
    image = targets.image
    if not targets.is_picture and image.ndim > 2:
        image, mask = _one_plane(image, mask)
    pixels = Image.fromarray(visible(image.reshape(-1, *image.shape[-2:]), normalize))
    drawn = (
        c.corners(targets.boxes[c.path], targets.size)
        for c in box_checks
        if c.path in targets.boxes
    )
    boxes, wrong = next(drawn, ((), False))
    return thumbnails.annotated(pixels, boxes, wrong, None if mask is None else _classes(mask))


def _one_plane(image: np.ndarray, mask: np.ndarray | None) -> tuple[np.ndarray, np.ndarray | None]:
    """Of a volume, the slice that has the most of its mask."""
    image = image.reshape(-1, *image.shape[-3:])[0]
    if mask is None or mask.shape[-3:] != image.shape:
        return image[len(image) // 2], mask
    mask = mask.reshape(-1, *image.shape)
    fullest = np.count_nonzero(mask, axis=(0, 2, 3)).argmax()
    return image[fullest], mask[:, fullest]


def _classes(mask: np.ndarray) -> np.ndarray:
    """One map. Of a stack with a plane for each object or class, the planes are numbered."""
    stack = mask.reshape(-1, *mask.shape[-2:])
    if len(stack) == 1:
        return stack[0]
    is_one_hot = (np.count_nonzero(stack, axis=0) == 1).all()
    return np.where(stack.any(0), stack.argmax(0) + (not is_one_hot), 0)
