"""One real batch, and several draws of a few samples, as the model sees them."""

from typing import Any

from PIL import Image

from stoker.inspection.datasets import walk
from stoker.integrity import thumbnails
from stoker.integrity.pipeline import limits
from stoker.integrity.pipeline.images import as_channels, picture_field, visible
from stoker.integrity.pipeline.labels import class_map
from stoker.integrity.pipeline.samples import fields_of
from stoker.integrity.pipeline.split import Clock, Split
from stoker.integrity.pipeline.values import label_in


def preview(split: Split, keys: list[Any]) -> dict[str, Any]:
    """`keys` are the first batch's."""
    parts = (part.value for part in walk(split.dataset))
    normalize = next((part for part in parts if type(part).__name__ == "Normalize"), None)
    names = {number: name for name, number in (class_map(split) or {}).items()}
    clock = Clock(split.seconds)

    def shown(key: Any) -> dict[str, Any]:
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
