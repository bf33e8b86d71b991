"""Samples that are just image files: read without decoding, and known by the files' identity."""

import copy
import os
from typing import Any

from stoker.cache.keys import key_of_file
from stoker.inspection.datasets import attributes
from stoker.inspection.wrappers import locate
from stoker.storage.samples import images
from stoker.storage.samples.frozen import digest
from stoker.storage.writing import steps


def undecoded(leaf: Any) -> Any:
    """A plain ImageFolder's files need no decoding to be packed."""
    own = attributes(leaf)
    is_plain = (
        f"{type(leaf).__module__}.{type(leaf).__name__}"
        == "torchvision.datasets.folder.ImageFolder"
    )
    if not is_plain or own["transform"] not in (None, steps.unchanged):
        return leaf
    if getattr(own["loader"], "__name__", "") not in ("default_loader", "pil_loader"):
        return leaf
    twin = copy.copy(leaf)
    twin.loader = images.read_rgb
    return twin


def identity(dataset: Any, rows: range) -> str | None:
    """Changes whenever these samples do. None if only reading them can tell."""
    keys = []
    for row in rows:
        try:
            leaf, index = locate(dataset, row)
            own = attributes(leaf)
            if own.get("loader") is not images.read_rgb or own["target_transform"] is not None:
                return None
            path, label = own["samples"][index]
            key = key_of_file(os.stat(path))
        except (OSError, LookupError):  # Reading the sample will say what is wrong.
            return None
        if key is None or type(label) is not int:
            return None
        keys.append((key, label))
    return digest(keys)
