"""What a folder holds: a pack, a pack for each split, or a table's parts. It needs no torch."""

import os
import re
from contextlib import suppress
from pathlib import Path

from stoker.errors import StokerError
from stoker.splits import class_folders, is_image_name, role_of
from stoker.storage import manifest, sizes, split_names
from stoker.storage.split_names import OTHER

PARQUET_SUFFIXES = (".parquet", ".pq")
#: By what each keeps in its folder. Only its log says which of its files and rows are current.
_TABLE_FORMATS = {
    "_delta_log": "a Delta",
    ".hoodie": "a Hudi",
    ".hoodie_partition_metadata*": "a Hudi",
    "metadata/*.metadata.json*": "an Iceberg",
    "metadata/snap-*.avro": "an Iceberg",
    "snapshot/snapshot-*": "a Paimon",
    "ducklake-*.parquet": "a DuckLake",
}
_TABLE_SIGNS = re.compile(r"_delta_log|\.hoodie|metadata$|snapshot$|ducklake-")


def stored_splits(folder: Path) -> dict[str, list[Path]]:
    """Each split's pack, or its parts in order, by the split's name. Empty for any other folder."""
    if manifest.is_pack(folder):
        return {OTHER: [folder]}
    packs = {n: [folder / n] for n in class_folders(folder) if manifest.is_pack(folder / n)}
    if any(name == OTHER or role_of(name) for name in packs):
        return packs
    if (parts := _parts(folder)) is None:
        return {}
    return split_names.of_parts(folder, parts) if parts or len(packs) < 2 else packs


def _parts(folder: Path) -> list[Path] | None:
    """None if there are images too, which a Parquet file may be the labels of.

    But images that weigh less than a Hugging Face repository's parts are figures of its README.
    """
    hub = (part for place in (folder, folder / "data") for part in place.glob("*-of-*.parquet"))
    room_for_figures = sum(part.stat().st_size for part in hub)
    parts: list[Path] = []
    tables, seen = _folders_above(folder), set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        is_pack = {manifest.NAME, manifest.PLAN} & set(names) and manifest.is_pack(Path(parent))
        if (real := os.path.realpath(parent)) in seen or is_pack:
            folders.clear()
            continue
        seen.add(real)
        for name in filter(is_image_name, names):
            with suppress(OSError):  # It is a link to nothing.
                room_for_figures -= Path(parent, name).stat().st_size
            if room_for_figures <= 0:
                return None
        tables += [Path(parent)] * any(map(_TABLE_SIGNS.match, (*folders, *names)))
        folders[:] = filter(_is_data, folders)
        parts += (
            Path(parent, name)
            for name in filter(_is_data, names)
            if name.lower().endswith((*PARQUET_SUFFIXES, ".tar"))
        )
        if len(parts) > sizes.MAX_PARTS:
            raise StokerError(
                f"{folder} has over {sizes.MAX_PARTS:,} Parquet or tar files. "
                "Write fewer and larger ones, or name one of its folders."
            )
    tars = {part for part in parts if part.suffix.lower() == ".tar"}
    # img2dataset puts a table of metadata beside each tar.
    if all(part in tars or part.with_suffix(".tar") in tars for part in parts):
        parts = list(tars)
    else:
        _refuse_table_formats(tables)
        parts = [part for part in parts if part not in tars]
    return sorted(parts, key=lambda part: in_number_order(str(part)))


def _folders_above(folder: Path) -> list[Path]:
    """Those that it may be a partition, or the data folder, of."""
    found, folder = [], folder.resolve()
    while "=" in folder.name or re.fullmatch(r"data|bucket-[0-9]+", folder.name):
        found.append(folder := folder.parent)
    return found


def _refuse_table_formats(folders: list[Path]) -> None:
    for folder in folders:
        for pattern, kind in _TABLE_FORMATS.items():
            if any(folder.glob(pattern)):
                raise StokerError(
                    f"{folder} is {kind} table, whose files hold deleted rows too. "
                    "Export it as plain Parquet."
                )


def _is_data(name: str) -> bool:
    """Spark and pyarrow mark their notes and drafts with these."""
    return not name.startswith((".", "_")) or "=" in name


def in_number_order(name: str) -> list[str | int]:
    """Dask and pyarrow don't pad their numbers, and `part.2` comes before `part.10`."""
    return [int(word) if n % 2 else word for n, word in enumerate(re.split(r"([0-9]+)", name))]
