"""The folder that a pack goes into: what may be there, and what is cleared away."""

import re
from collections.abc import Collection
from pathlib import Path

from stoker.errors import StokerError
from stoker.record.files import write_whole
from stoker.storage import manifest, sizes
from stoker.storage.formats import FORMATS
from stoker.storage.formats.base import INDEX_FOLDER
from stoker.storage.manifest import PackPlan
from stoker.storage.writing import ownership


def resumes(folder: Path, plan: PackPlan, force: bool) -> bool:
    """Whether it holds an unfinished pack of this plan. Raises if it may not be overwritten."""
    if not _held(folder):
        return False
    _refuse_other_than(plan, folder, force)
    _refuse_clashes(folder, plan)
    return not force and plan["rows"] is not None  # A stream starts again.


def start(folder: Path, plan: PackPlan) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    _empty(folder)
    write_whole(folder / manifest.PLAN, plan)


def check_room_for(splits: Collection[str], folder: Path, force: bool) -> None:
    """The folder is to hold a pack for each of these splits."""
    if manifest.is_pack(folder):
        _refuse_other_than(None, folder, force)
        ownership.last_manifest(folder)
        return
    held = _held(folder)
    if held and not any(manifest.is_pack(folder / split) for split in splits):
        raise _taken(folder)
    for path in held:
        if path.name not in splits and manifest.is_pack(path):
            raise StokerError(f"{path} is a pack of other data. Remove it, or name a new folder.")


def remove_pack(folder: Path) -> None:
    if manifest.is_pack(folder):
        _empty(folder)
        (folder / manifest.PLAN).unlink()


def _refuse_other_than(plan: PackPlan | None, folder: Path, force: bool) -> None:
    if not manifest.is_pack(folder):
        raise _taken(folder)
    if force:
        return
    if (folder / manifest.NAME).exists():
        raise StokerError(
            f"{folder} is a pack already. Name another folder, or replace it with --force."
        )
    if plan is None or manifest.plan_in(folder) != plan:
        raise StokerError(
            f"{folder} holds another unfinished pack, or its source has changed. "
            "Start again with --force."
        )


def _refuse_clashes(folder: Path, plan: PackPlan) -> None:
    """Before anything is deleted: the new pack must not overwrite a file of the user's."""
    ending = r"\.[\w-]+\.npy" if plan["format"] == "npy" else FORMATS[plan["format"]].suffix
    clashes = {
        path
        for place, pattern in ((folder, ending), (folder / INDEX_FOLDER, r"\.(crc|idx)"))
        for path in place.glob("[0-9]*")
        if re.fullmatch(f"[0-9]{{10}}{pattern}", path.name)
        if int(path.name[:10]) < (plan["rows"] or sizes.MAX_ROWS)
    }
    clashes.difference_update(ownership.owned(folder))
    if (folder / manifest.PLAN).exists() and not manifest.plan_in(folder):
        clashes.add(folder / manifest.PLAN)
    if clashes:
        raise StokerError(
            f"{min(clashes)} is not this pack's, and has a name that the pack needs. "
            "Move it, or name another folder."
        )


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
    plan = dict.fromkeys(manifest.PLAN_KEYS) | {"replaces": ownership.last_manifest(folder)}
    write_whole(folder / manifest.PLAN, plan)
    (folder / manifest.NAME).unlink(missing_ok=True)
    for path in ownership.owned(folder):
        ownership.remove(path)
    if not (folder / INDEX_FOLDER).is_symlink() and (folder / INDEX_FOLDER).is_dir():
        ownership.remove(folder / INDEX_FOLDER)
