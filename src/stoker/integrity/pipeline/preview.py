"""One real batch, and several draws of a few samples, as the model sees them."""

from typing import Any, TypedDict

from PIL import Image

from stoker.inspection.datasets import walk
from stoker.integrity import thumbnails
from stoker.integrity.pipeline import limits
from stoker.integrity.pipeline.images import as_channels, picture_field, visible
from stoker.integrity.pipeline.labels import class_map
from stoker.integrity.pipeline.samples import fields_of
from stoker.integrity.pipeline.split import ProbeDeadline, Split
from stoker.integrity.pipeline.values import label_in


class PreviewImage(TypedDict):
    #: A data URL.
    image: str
    label: str


class Preview(TypedDict):
    batch: list[PreviewImage]
    #: For each of a few samples, several draws of it.
    draws: list[list[PreviewImage]]


def preview(split: Split, keys: list[Any]) -> Preview:
    """`keys` are the first batch's."""
    parts = (part.value for part in walk(split.dataset))
    normalize = next((part for part in parts if type(part).__name__ == "Normalize"), None)
    names = {number: name for name, number in (class_map(split) or {}).items()}
    clock = ProbeDeadline(split.seconds)

    def shown(key: Any) -> PreviewImage:
        fields = fields_of(split.dataset[key])
        image: Any = as_channels(fields[picture_field(fields) or ""])
        label = label_in(fields)
        caption = "" if label is None else names.get(label, str(label))
        return {
            "image": thumbnails.encoded(Image.fromarray(visible(image, normalize))),
            "label": caption,
        }

    batch = [shown(key) for key in keys[: limits.PREVIEW_BATCH] if not clock.is_up()]
    redrawn = keys[: limits.PREVIEW_SAMPLES] if not clock.is_up() else []
    return {
        "batch": batch,
        "draws": [[shown(k) for _ in range(limits.PREVIEW_DRAWS)] for k in redrawn],
    }
