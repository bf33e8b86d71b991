"""The images to scan, from a folder or from a dataset."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from stoker.errors import StokerError
from stoker.findings import Finding
from stoker.splits import is_image_name, role_of, split_folders

MAX_IMAGES = 5_000_000


class ImageItem(NamedTuple):
    #: Its path, or else its index.
    name: str | int
    split: str
    label: str | None = None
    #: For an image in memory: which of the collection's arrays has it, and in which row.
    array: int = -1
    row: int = -1


@dataclass
class Collection:
    items: list[ImageItem] = field(default_factory=list)
    arrays: list[np.ndarray] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    #: Whether the labels are a list apart from the files, which may be shifted.
    labels_are_listed: bool = False
    #: For the label of an image that has several classes, those classes.
    classes_in: dict[str, list[str]] = field(default_factory=dict)
    #: Each split's numbering, as ImageFolder would make it.
    class_maps: dict[str, dict[str, int]] = field(default_factory=dict)


def image_files(folder: Path) -> Iterator[str]:
    """In order, following links to folders but not cycles. Hidden folders are skipped."""
    seen = set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        status = os.stat(parent)
        is_new = (status.st_dev, status.st_ino) not in seen
        seen.add((status.st_dev, status.st_ino))
        folders[:] = sorted(f for f in folders if is_new and not f.startswith((".", "__MACOSX")))
        yield from (os.path.join(parent, n) for n in sorted(names) if is_new and is_image_name(n))


def splits_in(root: Path) -> dict[str, Path]:
    found: dict[Any, Path] = dict(split_folders(root))
    return found or {role_of(root.resolve().name) or "all": root}


def beside_splits(root: Path) -> list[str]:
    """The folders and files in `root` that have images, but are not among its splits."""
    taken = list(splits_in(root).values())
    return [
        path.name
        for path in sorted(root.iterdir() if root not in taken else ())
        if path not in taken and not path.name.startswith((".", "__MACOSX"))
        if (any(image_files(path)) if path.is_dir() else is_image_name(path.name))
    ]


def in_folders(splits: dict[str, Path]) -> Collection:
    collection = Collection()
    for split, folder in splits.items():
        start, before = len(os.path.join(folder, "")), len(collection.items)
        for path in image_files(folder):
            label, has_class, _ = path[start:].partition(os.sep)
            collection.items.append(ImageItem(path, split, label if has_class else None))
            refuse_too_many(len(collection.items))
        # An evaluation folder of unlabelled images is often one folder, such as test/images.
        if len({item.label for item in collection.items[before:]} - {None}) > 1 or len(splits) == 1:
            names = sorted(entry.name for entry in os.scandir(folder) if entry.is_dir())
            if any(item.label for item in collection.items[before:]):
                collection.class_maps[str(folder)] = {name: n for n, name in enumerate(names)}
        else:
            collection.items[before:] = [i._replace(label=None) for i in collection.items[before:]]
    if not collection.items:
        raise StokerError(f"{' and '.join(map(str, splits.values()))} holds no images")
    return collection


def refuse_too_many(count: int) -> None:
    if count > MAX_IMAGES:
        raise StokerError(
            f"there are over {MAX_IMAGES:,} images. Check one part of them at a time."
        )
