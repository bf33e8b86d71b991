"""Reads lists of each split's images: VOC's `ImageSets`, Darknet's `train.txt` and the like."""

from collections import defaultdict
from os.path import basename, dirname

from stoker.integrity.annotations import faults
from stoker.integrity.annotations.pairing import NamedImages, stem_of
from stoker.integrity.annotations.targets import Annotations, lines_of
from stoker.splits import WORDS, is_image_name

_SPLITS = {word: str(role) for role, words in WORDS.items() for word in words}
BOTH = "trainval"
#: What the images in VOC's lists for each task must have. Its other tasks have other splits.
_PARTNERS = {"main": "VOC", "segmentation": "mask"}
_OTHER_TASKS = ("action", "layout")


def read(found: Annotations, images: NamedImages) -> None:
    tasks: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    present = set(found.images)
    for file in found.inventory.files(".txt"):
        split = _SPLITS.get(stem := stem_of(file), stem)
        if split in (*WORDS, BOTH) and _task(dirname(file)) not in _OTHER_TASKS:
            named = images_in(found, images, file, split)
            if _task(dirname(file)) in _PARTNERS and not named:
                report_empty(found, file, split)
            if 2 * len(present.intersection(named)) < len(set(named)):
                continue  # It lists something else, of which a few are named like images.
            found.inventory.examine([file] if named else [])
            for image in named:
                tasks[dirname(file)][image].add(split)
    for folder in sorted(tasks, key=lambda folder: _task(folder) != "main"):
        for image, splits in tasks[folder].items():
            if BOTH in splits:
                splits = splits - {BOTH} | (set() if "val" in splits else {"train"})
            # Tasks may split the images differently. Only overlap within one task is a leak.
            if image not in found.listed or len(splits) > len(found.listed[image]):
                found.listed[image] = splits
            if splits != {"test"} and (partner := _PARTNERS.get(_task(folder))):
                found.promised[partner].add(image)


def images_in(found: Annotations, images: NamedImages, file: str, split: str) -> list[str]:
    """Empty unless it is a list of these images."""
    lines = lines_of(file)
    # A line may go on with a mask or a label, and a name may have spaces.
    for names in (lines, [_first_name(line) for line in lines]):
        if paths := images.find(names, file, split if split in WORDS else None):
            return paths
    return []


def report_empty(found: Annotations, file: str, split: str) -> None:
    if split in ("train", "val"):
        found.inventory.examine([file])
        found.log.add(faults.EMPTY_LIST, split, [file])


def _first_name(line: str) -> str:
    first = line.split()[0]
    return first if is_image_name(first) or not is_image_name(line) else line


def _task(folder: str) -> str:
    return basename(folder).lower()
