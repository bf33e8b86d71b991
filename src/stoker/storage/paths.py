"""The datasets at a data path, one for each split."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from stoker.errors import StokerError
from stoker.splits import Role, class_folders, image_folder, role_of, split_folders
from stoker.storage.dataset import PackedDataset
from stoker.storage.folders import OTHER, stored_splits


def datasets_at(path: Path) -> Iterator[tuple[str, Any, Role | None]]:
    """Each one's name, itself, and its role."""
    if not path.exists():
        raise StokerError(f"{path} does not exist")
    stored = {None: [path]} if path.is_file() else stored_splits(path)
    if list(stored) == [None]:
        yield str(path), PackedDataset(path), role_of(path.stem or path.resolve().name)
    elif stored:
        for role, (first, *_) in stored.items():
            name = str(first) if first.is_dir() else f"{path} ({role or OTHER})"
            yield name, PackedDataset(path, split=role or OTHER), role
    else:
        folders: dict[Any, Path] = dict(split_folders(path)) or {role_of(path.resolve().name): path}
        # One numbering for all splits, even if one of them lacks a class.
        classes = sorted({name for folder in folders.values() for name in class_folders(folder)})
        for role, folder in folders.items():
            yield str(folder), image_folder(folder, classes), role
