"""A pack's manifest. It is written last, so a folder without one is not a pack yet."""

import json
from pathlib import Path
from typing import Any

from stoker.errors import StokerError

VERSION = 1
NAME = "_manifest.json"
#: Says what an unfinished pack is to hold.
PLAN = "_unfinished.json"
PLAN_KEYS = ("format", "compression", "level", "rows", "max_side", "witness")
_KEYS = ("version", "format", "compression", "level", "rows", "attributes", "structures", "shards")
_FIRST_CHECKSUMS = "_index/0000000000.crc"


def is_pack(path: Path) -> bool:
    """Whole or not, and sound or not. Other tools have files of these names too."""
    if not (path / NAME).is_file():
        return plan_in(path) is not None
    return (path / _FIRST_CHECKSUMS).is_file() or json_in(path / NAME).keys() >= set(_KEYS)


def plan_in(folder: Path) -> dict[str, Any] | None:
    plan = json_in(folder / PLAN)
    return plan if plan.keys() >= set(PLAN_KEYS) else None


def json_in(path: Path) -> dict[str, Any]:
    """Empty if the file is missing, or holds no JSON object."""
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError):
        return {}
    return content if isinstance(content, dict) else {}


def read(folder: Path) -> dict[str, Any]:
    if not (folder / NAME).is_file():
        if is_pack(folder):
            raise StokerError(
                f"the pack {folder} is unfinished. Run `stoker pack` again to resume it."
            )
        raise StokerError(f"{folder} is not a pack: it has no {NAME}")
    (folder / NAME).open("rb").close()  # A file that may not be read is not damaged.
    manifest = json_in(folder / NAME)
    if type(version := manifest.get("version")) is int and version > VERSION:
        raise StokerError(
            f"{folder} was packed by a newer stoker (version {version}; this one reads "
            f"up to {VERSION}). Upgrade stoker to open it."
        )
    if type(version) is not int or not manifest.keys() >= set(_KEYS):
        raise StokerError(
            f"{folder / NAME} is damaged, or is not stoker's. Pack the data into a new folder."
        )
    return manifest
