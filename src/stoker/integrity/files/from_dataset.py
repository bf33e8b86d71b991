"""The images behind a loader: the files that its dataset lists, or the arrays that it holds."""

import os
from typing import Any

import numpy as np

from stoker.inspection.datasets import attributes
from stoker.integrity.files.hub_images import HubImages, hub_images
from stoker.integrity.files.items import Collection, ImageItem, refuse_too_many
from stoker.integrity.pipeline import labels, limits, stored
from stoker.integrity.pipeline.samples import fields_of
from stoker.integrity.pipeline.served import ServedSamples
from stoker.splits import is_image_name


def add_served(collection: Collection, served: ServedSamples) -> bool:
    """False if the split's images can't be found without running its code."""
    split = served.split
    if split.is_stream or not served.keys or type(served.keys[0]) is not int:
        return False
    keys, role = sorted(set(served.keys)), split.role or split.name
    leaves = stored.locate_keys(split.dataset, keys)
    held = [_paths(leaf) or _images(leaf) for leaf, _, _ in leaves]
    # What the fetches were seen to open is surer than a guess from the dataset's attributes.
    files = served.rows.files if served.rows.has_all_files else {}
    files = files if files and is_image_name(files[keys[0]]) else {}
    if not files and any(images is None for images in held):
        return False
    refuse_too_many(len(collection.items) + len(keys))
    names = {number: name for name, number in (labels.class_map(split) or {}).items()}
    known, numbers = labels.labels_in_order(split, keys, served.fetched)
    is_class = len(numbers) >= limits.MIN_CLASS_SIZE * len(set(numbers.tolist())) or names
    label_of = {
        k: names.get(n, str(n)) for k, n in zip(known, numbers.tolist(), strict=True) if is_class
    }
    items = [ImageItem(path, role, label_of.get(key)) for key, path in files.items()]
    for (_, places, rows), images in () if files else zip(leaves, held, strict=True):
        pairs = zip(map(keys.__getitem__, places.tolist()), rows.tolist(), strict=True)
        if isinstance(images, list):
            items += [ImageItem(images[row], role, label_of.get(key)) for key, row in pairs]
        elif images is not None:
            collection.arrays.append(images)
            number = len(collection.arrays) - 1
            items += [ImageItem(key, role, label_of.get(key), number, row) for key, row in pairs]
    # A file that gives several samples, such as patches, is one image.
    collection.items += {item.name: item for item in items}.values()
    collection.labels_are_listed = True
    return True


def _paths(leaf: Any) -> list[str] | None:
    folders = [
        v
        for v in attributes(leaf).values()
        if isinstance(v, str | os.PathLike) and os.path.isdir(v)
    ]
    for column in stored.columns_of(leaf).values():
        first = column[0]
        places = (
            range(len(first))
            if isinstance(first, tuple | list)
            else first
            if isinstance(first, dict)
            else [None]
        )
        for place in list(places)[:8]:
            entry = first if place is None else first[place]
            if isinstance(entry, str | os.PathLike) and is_image_name(str(entry)):
                names = [str(entry if place is None else entry[place]) for entry in column]
                some = names[:: 1 + len(names) // 8]
                for folder in ("", *folders):
                    if any(os.path.exists(os.path.join(folder, name)) for name in some):
                        return [os.path.join(folder, name) for name in names]
    return None


def _images(leaf: Any) -> np.ndarray | HubImages | None:
    if encoded := hub_images(leaf):
        return encoded
    for column in stored.columns_of(leaf).values():
        if getattr(column, "ndim", 0) in (3, 4) and str(column.dtype).endswith("uint8"):
            images = fields_of(column)[""]
            if images.ndim == 4 and images.shape[1] in (1, 3):
                images = images.transpose(0, 2, 3, 1)
            if min(images.shape[1:3]) >= limits.MIN_IMAGE_SIDE and images.shape[3:] in (
                (),
                (1,),
                (3,),
            ):
                return images[..., 0] if images.shape[3:] == (1,) else images
    return None
