"""The datasets at a data path, one for each split."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from stoker.errors import StokerError
from stoker.splits import Role, class_folders, image_folder, role_of, split_folders
from stoker.storage import manifest, split_names
from stoker.storage.dataset import PackedDataset
from stoker.storage.reading.opening import splits_at
from stoker.storage.split_names import OTHER


def datasets_at(
    path: Path, columns: list[str] | None = None
) -> Iterator[tuple[str, Any, Role | None]]:
    """Each one's name, itself, and its role."""
    stored = split_names.keys_for(splits_at(path, columns))
    if list(stored) == [OTHER]:
        dataset = PackedDataset(path, columns=columns)
        yield str(path), dataset, role_of(path.stem or path.resolve().name)
    elif stored:
        for key, own in stored.items():
            name = str(path / own) if manifest.is_pack(path / own) else f"{path} ({key})"
            yield name, PackedDataset(path, columns=columns, split=key), role_of(own)
    elif columns:
        raise StokerError(f"{path} is not a table, so it has no columns to choose. Omit --columns.")
    else:
        folders: dict[Any, Path] = dict(split_folders(path)) or {role_of(path.resolve().name): path}
        # One numbering for all splits, even if one of them lacks a class.
        classes = {
            name
            for folder in folders.values()
            for name in class_folders(folder)
            if not manifest.is_pack(folder / name)
        }
        for role, folder in folders.items():
            yield str(folder), image_folder(folder, sorted(classes)), role
