"""The folder that a pack goes into: what may be there, and what is cleared away."""

import json
import re
import shutil
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

from stoker.errors import StokerError
from stoker.record.files import write_whole
from stoker.storage import manifest
from stoker.storage.formats.base import INDEX_FOLDER

#: The names that a pack uses. Nothing else in its folder is ever deleted.
_OWN = re.compile(rf"\d{{10}}(\..+)?|{INDEX_FOLDER}|\.?({manifest.NAME}|{manifest.PLAN})(\.\d+)?")


def resumes(folder: Path, plan: dict[str, Any], force: bool) -> bool:
    """Whether it holds half of this very pack. Raises if what it holds may not be replaced."""
    if not _held(folder):
        return False
    if not manifest.is_pack(folder):
        raise _taken(folder)
    if force:
        return False
    if (folder / manifest.NAME).exists():
        raise StokerError(
            f"{folder} is a pack already. Name another folder, or replace it with --force."
        )
    with suppress(ValueError):
        if json.loads((folder / manifest.PLAN).read_bytes()) == plan:
            return plan["rows"] is not None  # A stream starts again.
    raise StokerError(f"{folder} is half of another pack. Start again with --force.")


def start(folder: Path, plan: dict[str, Any]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    _empty(folder)
    write_whole(folder / manifest.PLAN, plan)


def make_room_for(splits: Collection[str], folder: Path, force: bool) -> None:
    """The folder is to hold a pack for each of these splits."""
    if manifest.is_pack(folder):
        resumes(folder, {}, force)
        _empty(folder)
        (folder / manifest.PLAN).unlink()
        return
    held = _held(folder)
    if held and not any(manifest.is_pack(folder / split) for split in splits):
        raise _taken(folder)
    for path in held:
        if path.name not in splits and manifest.is_pack(path):
            raise StokerError(f"{path} is a pack of other data. Remove it, or name a new folder.")


def _held(folder: Path) -> list[Path]:
    if folder.exists() and not folder.is_dir():
        raise StokerError(f"{folder} is a file. A pack is a folder: name a new one.")
    return list(folder.iterdir()) if folder.exists() else []


def _taken(folder: Path) -> StokerError:
    return StokerError(
        f"{folder} holds other files, and is not a pack. Name a new or empty folder."
    )


def _empty(folder: Path) -> None:
    # From here on it is an unfinished pack, and one that no run will resume until it is emptied.
    write_whole(folder / manifest.PLAN, None)
    for path in sorted(folder.iterdir(), key=lambda path: path.name != manifest.NAME):
        if _OWN.fullmatch(path.name) and path.name != manifest.PLAN:
            remove(path)


def remove(path: Path) -> None:
    shutil.rmtree(path, ignore_errors=True) if path.is_dir() else path.unlink(missing_ok=True)
