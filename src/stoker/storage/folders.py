"""What a folder holds: a pack, a pack for each split, or Parquet parts. It needs no torch."""

import os
import re
from collections import defaultdict
from pathlib import Path
from typing import Any

from stoker.errors import StokerError
from stoker.splits import ROLES, Role, is_image_name, role_of, split_folders
from stoker.storage import manifest, sizes

PARQUET_SUFFIXES = (".parquet", ".pq")
#: The split of the files that lie beside named splits.
OTHER = "other"
_SPLIT_KEYS = ("", "split", "subset", "set")


def stored_splits(folder: Path) -> dict[Role | None, list[Path]]:
    """Each split's pack, or its Parquet files in order. Empty for any other folder."""
    if manifest.is_pack(folder):
        return {None: [folder]}
    packs: dict[Any, Path] = split_folders(folder)
    if manifest.is_pack(folder / OTHER):
        packs = {r: path for r in (*ROLES, None) if (path := folder / (r or OTHER)).is_dir()}
    if any(map(manifest.is_pack, packs.values())):
        return {role: [pack] for role, pack in packs.items()}
    found = defaultdict(list)
    for part in _parquet_parts(folder):
        found[_role_of_part(part.relative_to(folder))].append(part)
    return {role: found[role] for role in (*ROLES, None) if role in found}


def _parquet_parts(folder: Path) -> list[Path]:
    """Empty if there are images too, which a Parquet file may be the labels of."""
    parts: list[Path] = []
    is_delta, seen = False, set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        if (real := os.path.realpath(parent)) in seen:
            folders.clear()
            continue
        seen.add(real)
        if any(map(is_image_name, names)):
            return []
        is_delta |= "_delta_log" in folders
        folders[:] = filter(_is_data, folders)
        parts += (
            Path(parent, name)
            for name in filter(_is_data, names)
            if name.lower().endswith(PARQUET_SUFFIXES)
        )
        if len(parts) > sizes.MAX_PARTS:
            raise StokerError(
                f"{folder} has over {sizes.MAX_PARTS:,} Parquet files. "
                "Write fewer and larger ones, or name one of its folders."
            )
    if is_delta and parts:
        raise StokerError(
            f"{folder} is a Delta table, whose files hold deleted rows too. "
            "Export it as plain Parquet."
        )
    return sorted(parts, key=lambda part: _in_number_order(str(part)))


def _is_data(name: str) -> bool:
    """Spark and pyarrow mark their notes and drafts with these."""
    return not name.startswith((".", "_")) or "=" in name


def _in_number_order(name: str) -> list[str | int]:
    """Dask and pyarrow don't pad their numbers, and `part.2` comes before `part.10`."""
    return [int(word) if n % 2 else word for n, word in enumerate(re.split(r"([0-9]+)", name))]


def _role_of_part(part: Path) -> Role | None:
    """By `train/`, `split=train/` or `train-00000.parquet`, but not by `vehicle=train/`."""
    keyed = (name.rpartition("=") for name in part.parts)
    roles = (role_of(value) for key, _, value in keyed if key.lower() in _SPLIT_KEYS)
    return next(filter(None, roles), None)
