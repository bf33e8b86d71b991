"""Which split a name or a folder stands for, and the images in it."""

import copy
import operator
import os
import re
from pathlib import Path
from typing import Any, Literal

from stoker.errors import StokerError, require

Role = Literal["train", "val", "test"]
WORDS: dict[Role, tuple[str, ...]] = {
    "train": ("train", "training", "trn"),
    "val": ("val", "valid", "validation", "validate", "eval", "evaluation", "evaluate", "dev"),
    "test": ("test", "testing", "tst"),
}
ROLES = tuple(WORDS)
#: What people run together with those words: `trainloader`, `valset`.
_SUFFIX = re.compile(r"(data)?(loader|set|dl|ds)?s?$")
#: What ImageFolder takes, and what else is an image.
LOADED_SUFFIXES = (".jpg", ".jpeg", ".png", ".ppm", ".bmp", ".pgm", ".tif", ".tiff", ".webp")
_IMAGES = (*LOADED_SUFFIXES, ".gif", ".avif", ".jfif", ".jpe", ".heic", ".heif", ".jp2", ".jxl")


def role_of(name: str) -> Role | None:
    """The split that a name such as `Validation` or `valLoader` means, if it means just one."""
    words = {_SUFFIX.sub("", word.lower()) for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+", name)}
    roles = [role for role in ROLES if words.intersection(WORDS[role])]
    return roles[0] if len(roles) == 1 else None


def split_folders(root: Path) -> dict[Role, Path]:
    """The `train`, `val` and `test` folders in `root`, however they are spelled."""
    folders = [root / name for name in class_folders(root)]
    found: dict[Role, Path] = {}
    for folder in sorted(folders, key=lambda path: len(path.name)):
        if role := role_of(folder.name):
            found.setdefault(role, folder)
    # A class may be called "train", or "test tube": splits come in pairs, or stand alone.
    others = [folder for folder in folders if not role_of(folder.name)]
    if len(found) < 2 and others:
        return {}
    return {role: found[role] for role in ROLES if role in found}


def is_image_name(name: str) -> bool:
    return name.lower().endswith(_IMAGES) and not os.path.basename(name).startswith("._")


def image_folder(root: Path, classes: list[str] | None = None) -> Any:
    """An ImageFolder of `root`, numbered by `classes`. With no class folders, every label is 0."""
    datasets = require("torchvision.datasets", "vision")
    present = class_folders(root)
    numbers = {name: n for n, name in enumerate(classes or present) if name in present} or {"": 0}
    # Set on the instance, so that the result is a plain ImageFolder, which the loader knows.
    dataset = datasets.ImageFolder.__new__(datasets.ImageFolder)
    dataset.find_classes = lambda _: (classes or present or [root.name], numbers)
    dataset.__init__(str(root), allow_empty=True)
    del dataset.find_classes
    if not dataset.samples:
        raise StokerError(f"{root} holds no images. Name an image folder, a data file or a pack.")
    return dataset


def with_usual_recipe(dataset: Any) -> Any:
    """Images with no transform can't be batched, so to be timed they get ImageNet's training
    recipe.
    """
    if getattr(dataset, "transform", True) is not None or not hasattr(dataset, "__len__"):
        return dataset
    sample: Any = dataset[0] if len(dataset) else None
    first = sample[0] if isinstance(sample, tuple | list) and sample else sample
    # Only stoker's own dataset is known to give a transform the image of a dict.
    is_row = isinstance(sample, dict) and type(dataset).__name__ == "PackedDataset"
    if not any(
        type(v).__module__.startswith("PIL.") for v in (sample.values() if is_row else [first])
    ):
        return dataset
    twin = copy.copy(dataset)
    twin.transform = usual_recipe()
    if is_row:
        twin.transform.transforms.insert(0, operator.methodcaller("convert", "RGB"))
    return twin


def usual_recipe() -> Any:
    steps = require("torchvision.transforms", "vision")
    normalise = steps.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    crop, flip = steps.RandomResizedCrop(224), steps.RandomHorizontalFlip()
    return steps.Compose([crop, flip, steps.ToTensor(), normalise])


def class_folders(root: Path) -> list[str]:
    """Folder names, without those that tools leave, such as `.ipynb_checkpoints`."""
    return sorted(
        p.name for p in root.iterdir() if p.is_dir() and not p.name.startswith((".", "__"))
    )
