"""The images to scan, from a folder or from a dataset."""

import os
import random
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from stoker.errors import StokerError
from stoker.findings import Finding
from stoker.integrity.copy_findings import NO_SPLIT
from stoker.splits import class_folders, is_image_name, role_of, split_folders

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
    #: Each gives a row's pixels, or the bytes of its file.
    arrays: list[Any] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    #: Whether the labels are a list apart from the files, which may be shifted.
    labels_are_listed: bool = False
    #: For the label of an image that has several classes, those classes.
    classes_in: dict[str, list[str]] = field(default_factory=dict)
    #: Each split's numbering, as ImageFolder would make it.
    class_maps: dict[str, dict[str, int]] = field(default_factory=dict)
    #: The oddities that don't matter, as the code that loads these images deals with them.
    ignored: tuple[str, ...] = ()
    #: Whether an image may rightly be in a split several times, as with one row for each question.
    may_repeat: bool = False


def all_files(folder: Path | str) -> Iterator[str]:
    """In order, following links to folders but not cycles. What is hidden is skipped."""
    seen = set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        status = os.stat(parent)
        is_new = (status.st_dev, status.st_ino) not in seen
        seen.add((status.st_dev, status.st_ino))
        folders[:] = sorted(f for f in folders if is_new and not f.startswith((".", "__MACOSX")))
        shown = (name for name in sorted(names) if not name.startswith(".") or is_image_name(name))
        yield from (os.path.join(parent, name) for name in shown if is_new)


def image_files(folder: Path | str) -> Iterator[str]:
    return filter(is_image_name, all_files(folder))


def splits_in(root: Path) -> dict[str, Path]:
    found: dict[Any, Path] = dict(split_folders(root)) or _splits_further_down(root)
    return found or {role_of(root.resolve().name) or "all": root}


def _splits_further_down(root: Path) -> dict[Any, Path]:
    """As in `images/train`, or in the folder that an archive unpacks to."""
    holders = (root / name for name in class_folders(root) if any(image_files(root / name)))
    if len(inner := list(islice(holders, 2))) != 1 or inner[0].is_symlink():
        return {}
    found = split_folders(inner[0])
    return dict(found) if len(found) > 1 else _splits_further_down(inner[0])


def beside_splits(root: Path) -> list[str]:
    """The folders and files in `root` that have images, but are not among its splits."""
    taken = list(splits_in(root).values())
    ways = {folder for path in taken for folder in (path, *path.parents)}
    parents = {folder for path in taken for folder in path.parents if folder not in root.parents}
    return [
        str(path.relative_to(root))
        for path in sorted(
            path for parent in parents if root not in taken for path in parent.iterdir()
        )
        if path not in ways and not path.name.startswith((".", "__MACOSX"))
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


def apart_from_splits(items: list[ImageItem]) -> list[ImageItem]:
    """Renames the split "all" if there are others."""
    if all(item.split == "all" for item in items):
        return items
    return [item._replace(split=NO_SPLIT) if item.split == "all" else item for item in items]


def keep_sample(collection: Collection, size: int | None, nouns: str, skipped: list[str]) -> None:
    if size is not None and size < len(collection.items):
        chosen = sorted(random.Random(0).sample(range(len(collection.items)), size))
        skipped.append(f"{len(collection.items) - size:,} {nouns} outside the sample.")
        collection.items = [collection.items[number] for number in chosen]
        collection.labels_are_listed = False


def refuse_too_many(count: int) -> None:
    if count > MAX_IMAGES:
        raise StokerError(
            f"there are over {MAX_IMAGES:,} images. Check one part of them at a time."
        )
