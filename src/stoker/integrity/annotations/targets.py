"""What the readers of annotations find, in one form for all layouts."""

from array import array
from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from os.path import basename
from pathlib import Path
from typing import NamedTuple

from stoker.integrity.boxes import Convention
from stoker.integrity.files.inventory import Inventory
from stoker.integrity.log import CheckLog

#: The split of every image in a set that names none.
ALL = "all"
#: Files that list the classes, one on each line.
CLASS_LISTS = ("classes.txt", "labelmap.txt", "class_names.txt", "labels.txt", "_darknet.labels")


class Layout(NamedTuple):
    name: str
    convention: Convention


class ImageBoxes(NamedTuple):
    layout: Layout
    #: The image's path, or its name if its file is not here.
    image: str
    #: The file that has the boxes.
    file: str
    #: Four numbers for each box.
    numbers: array
    classes: list[str]
    #: The width and height that the file states.
    size: tuple[float, float] | None = None
    #: The file's own split, if it has one.
    split: str | None = None


class Size(NamedTuple):
    """An image's width and height."""

    stored: tuple[int, int]
    #: Whether its EXIF rotation swaps them.
    is_sideways: bool

    @property
    def upright(self) -> tuple[int, int]:
        return self.stored[::-1] if self.is_sideways else self.stored


class Mask(NamedTuple):
    path: str
    #: None if it has no image.
    image: str | None
    #: Sets apart the kinds of mask that an image may have, such as classes and instances.
    series: str


@dataclass
class Annotations:
    inventory: Inventory
    log: CheckLog
    #: The images that are not masks.
    images: list[str] = field(default_factory=list)
    #: For each image that a list or an annotation file names, its splits. It may be missing.
    listed: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    boxes: list[ImageBoxes] = field(default_factory=list)
    masks: list[Mask] = field(default_factory=list)
    #: By the name of a layout, or "mask": the images that have such a partner, be it damaged.
    partnered: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    #: Likewise, the images that must have one, where lists say which.
    promised: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))

    def splits_of(self, path: str) -> list[str]:
        return sorted(self.listed.get(path) or [self.inventory.split_of(path) or ALL])

    def where(self, path: str) -> str:
        return self.splits_of(path)[0]

    def class_list(self, near: str) -> list[str] | None:
        """From the nearest such file in the folders above `near`, or else from the only one."""
        above = filter(None, map(self._class_lists.get, Path(near).parents))
        only = [*self._class_lists.values()] * (len(self._class_lists) == 1)
        if not (file := next(chain(above, only), None)):
            return None
        self.inventory.examine([str(file)])
        # CVAT's labelmap.txt has a comment, and colours after each name.
        return [line.partition(":")[0] for line in lines_of(file) if not line.startswith("#")]

    @cached_property
    def _class_lists(self) -> dict[Path, Path]:
        named = [f for f in self.inventory.files(".txt", ".labels") if basename(f) in CLASS_LISTS]
        return {file.parent: file for file in map(Path, (*named, *self.inventory.files(".names")))}


def lines_of(path: str | Path) -> list[str]:
    """Those that are not empty. Bytes that are not UTF-8 are kept as they are in file names."""
    text = Path(path).read_text("utf-8-sig", "surrogateescape")
    return [stripped for line in text.split("\n") if (stripped := line.strip())]
