"""A pack's manifest. It is written last, so a folder without one is not a pack yet."""

import json
from pathlib import Path
from typing import Any

from stoker.errors import StokerError

VERSION = 1
NAME = "_manifest.json"
#: Says what an unfinished pack is to hold.
PLAN = "_unfinished.json"


def is_pack(path: Path) -> bool:
    """Whole or not."""
    return (path / NAME).is_file() or (path / PLAN).is_file()


def read(folder: Path) -> dict[str, Any]:
    if not (folder / NAME).is_file():
        if is_pack(folder):
            raise StokerError(
                f"the pack {folder} is unfinished. Run `stoker pack` again to resume it."
            )
        raise StokerError(f"{folder} is not a pack: it has no {NAME}")
    try:
        manifest = json.loads((folder / NAME).read_bytes())
        is_newer = manifest["version"] > VERSION
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        raise StokerError(f"{folder / NAME} is damaged: {error!r}") from None
    if is_newer:
        raise StokerError(
            f"{folder} was packed by a newer stoker (version {manifest['version']}; this one reads "
            f"up to {VERSION}). Upgrade stoker to open it."
        )
    return manifest
