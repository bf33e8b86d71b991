"""The features that Hugging Face's `datasets` records in a Parquet file: images and class names."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from PIL import ExifTags, Image, ImageOps

from stoker.errors import StokerError
from stoker.storage.formats.objects import DeferredCall
from stoker.storage.manifest import DatasetAttributes
from stoker.storage.samples import images

Feature = dict[str, Any]
IMAGE: Feature = {"_type": "Image"}


def features_in(schema: Any) -> Feature:
    try:
        return _element(json.loads(schema.metadata[b"huggingface"])["info"]["features"])
    except (ValueError, LookupError, TypeError):
        return {}


def child(feature: Feature, key: str) -> Feature:
    return _element(feature.get(key))


def _element(feature: Any) -> Feature:
    """Of a list, however a version of `datasets` spells it, or else the feature itself."""
    if isinstance(feature, list) and feature:
        return _element(feature[0])
    if not isinstance(feature, dict):
        return {}
    is_list = feature.get("_type") in ("List", "LargeList", "Sequence")
    return _element(feature.get("feature")) if is_list else feature


def _leaves(feature: Feature, path: tuple[str, ...] = ()) -> Iterator[tuple[str, Feature]]:
    if isinstance(feature.get("_type"), str):
        yield "/".join(path), feature
    else:
        for key in feature:
            yield from _leaves(child(feature, key), (*path, key))


def is_image(feature: Feature) -> bool:
    return feature.get("_type") == "Image" and feature.get("decode", True)


def has_images(feature: Feature) -> bool:
    return any(is_image(leaf) for _, leaf in _leaves(feature))


def class_attributes(features: Feature) -> DatasetAttributes:
    """`class_names` by column, and `classes` if one column is plainly the label."""
    found = {
        column: leaf["names"]
        for column, leaf in _leaves(features)
        if leaf["_type"] == "ClassLabel" and leaf.get("names")
    }
    labels = list(found) if len(found) == 1 else [c for c in found if c in ("label", "labels")]
    attributes: DatasetAttributes = {"class_names": found} if found else {}
    if labels:
        attributes["classes"] = found[labels[0]]
    return attributes


def with_images(value: Any, feature: Feature, file: Path) -> Any:
    """A value from Arrow, with an image for each `{"bytes": ..., "path": ...}` that is one."""
    if isinstance(value, list):
        return [with_images(item, feature, file) for item in value]
    if not isinstance(value, dict):
        return value
    if is_image(feature):
        source = value.get("bytes") or value.get("path")
        return source and DeferredCall(_decoded, (source, feature.get("mode"), str(file)))
    return {key: with_images(item, child(feature, key), file) for key, item in value.items()}


def _decoded(source: bytes | str, mode: str | None, file: str) -> Image.Image:
    """As `datasets` decodes it: upright, and in its file's mode unless the feature has one."""
    if isinstance(source, str):
        places = [Path(source), *(folder / source for folder in Path(file).parents[:2])]
        if (place := next(filter(Path.is_file, places), None)) is None:
            raise StokerError(
                f"{file} names an image, {Path(source).name.partition('?')[0]}, that is neither in "
                "it nor on this machine. Embed the images, or leave their column out with columns="
            )
        source = place.read_bytes()
    image = images.decode_stored(source, None, f"an image in {file}")
    if image.getexif().get(ExifTags.Base.Orientation, 1) != 1:
        image = ImageOps.exif_transpose(image)
    return image.convert(mode) if mode and mode != image.mode else image
