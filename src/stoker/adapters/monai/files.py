"""The files that MONAI's loaders will read, and their keys."""

import os
import re
from collections.abc import Iterator, Sequence
from typing import Any

from monai.transforms import LoadImage, LoadImaged

from stoker.cache.keys import key_of_file
from stoker.fallback import Fallback

LOADERS = (LoadImage, LoadImaged)
#: These formats keep an image's header and its voxels in separate files.
_IN_PARTS = re.compile(r"\.(hdr|img|mhd|nhdr|head|brik|par|rec)(\.(gz|bz2|zst))?$", re.IGNORECASE)
_PICTURE = re.compile(r"\.(png|jpe?g|bmp)$", re.IGNORECASE)


def paths_of(steps: Sequence[Any], data: Any) -> list[str]:
    """Those that the loaders among these steps will read."""
    given = (found for step in steps if type(step) in LOADERS for found in _given(step, data))
    return [os.path.expanduser(name) if loader.expanduser else name for name, loader in given]


def keys_of(paths: Sequence[str]) -> list[Any] | None:
    """None if a file is missing or was just written."""
    try:
        keys = [key for path in paths for key in _keys_of_path(path)]
    except (OSError, ValueError):  # The loader raises its own error.
        return None
    return keys if all(keys) else None


def has_pictures(paths: Sequence[str]) -> bool:
    """Whether MONAI opens any of them with Pillow."""
    return any(map(_PICTURE.search, paths))


def _given(loader: Any, data: Any) -> Iterator[tuple[Any, LoadImage]]:
    if type(data) in (list, tuple):
        for each in data:
            yield from _given(loader, each)
    elif type(loader) is LoadImaged and type(data) is dict:
        (inner,) = (each for each in vars(loader).values() if type(each) is LoadImage)
        yield from _given(inner, [data[key] for key in loader.keys if key in data])
    elif type(loader) is LoadImage and isinstance(data, str | os.PathLike):
        yield os.fspath(data), loader
    else:
        raise Fallback(f"it is given a {type(data).__name__}")


def _keys_of_path(path: str) -> list[bytes | None]:
    """A folder is a DICOM series."""
    if os.path.isdir(path):
        with os.scandir(path) as entries:
            files = [(each.name, key_of_file(each.stat())) for each in entries if each.is_file()]
        return [key and key + os.fsencode(name) for name, key in files]
    if _IN_PARTS.search(path):
        raise Fallback("its image is stored in several files")
    return [key_of_file(os.stat(path))]
