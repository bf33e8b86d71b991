"""The files in a pack's folder that stoker can show that it wrote. No other is ever deleted.

Note [Claim before writing]. A shard's files are listed in a claim before they are moved into the
folder, and the claim stays until a manifest lists them. So whenever a run is killed, each file that
it wrote is named by a claim, by the manifest, or by the plan that took the manifest's place.
"""

import re
import shutil
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import cast

from stoker.errors import StokerError
from stoker.storage import manifest
from stoker.storage.formats.base import INDEX_FOLDER
from stoker.storage.formats.compression import Codec
from stoker.storage.formats.members import FilesShard
from stoker.storage.manifest import Manifest, ShardEntry
from stoker.storage.samples import structure

_NOTE = r"[0-9]{10}(\.done|-[0-9a-f]{12}\.claim)"
_DRAFT = re.compile(r"draft-[0-9]+-[0-9a-f]{12}")
#: What `write_whole` leaves if it is killed.
_HALF_WRITTEN = re.compile(rf"\.({manifest.NAME}|{manifest.PLAN}|{_NOTE})\.[0-9]+")


def paths_of(folder: Path, start: int, entry: ShardEntry) -> Iterator[Path]:
    """One shard's files, and then its folder if it has one."""
    names = [name for name in entry["bytes"] if re.fullmatch(rf"{start:010d}\.[\w.-]+", name)]
    indexes = [name for name in names if name.endswith((".crc", ".idx"))]
    yield from (folder / INDEX_FOLDER / n if n in indexes else folder / n for n in names)
    if names and names == indexes:
        specs = structure.specs(structure.from_plain(entry["structure"]))
        loose = FilesShard(folder, start, entry["rows"], specs, Codec())
        yield from chain(loose.member_paths(), [loose.path])


def listed(folder: Path, content: Manifest | None) -> Iterator[Path]:
    """The files that a manifest lists."""
    if content is None:
        return
    start = 0
    try:
        for entry in content["shards"]:
            whole: ShardEntry = {**entry, "structure": content["structures"][entry["structure"]]}
            yield from paths_of(folder, start, whole)
            start += entry["rows"]
    except (ValueError, LookupError, TypeError) as error:
        raise StokerError(f"{folder / manifest.NAME} is damaged: {error!r}") from None


def last_manifest(folder: Path) -> Manifest | None:
    """Of the pack that is there, or that a killed run was removing."""
    if (folder / manifest.NAME).exists():
        return manifest.read(folder)
    plan = manifest.plan_in(folder)
    return plan.get("replaces") if plan else None


def unfinished(folder: Path, but: Collection[ShardEntry] = ()) -> Iterator[Path]:
    """What unfinished runs wrote, apart from these shards. A note comes after what it names."""
    spared = {name: entry for entry in but for name in entry["bytes"]}
    for path in sorted(chain(folder.glob(".*"), folder.glob(f"{INDEX_FOLDER}/*"))):
        if _HALF_WRITTEN.fullmatch(path.name) or _DRAFT.fullmatch(path.name):
            yield path
        elif re.fullmatch(_NOTE, path.name):
            start, note = int(path.name[:10]), cast(ShardEntry, manifest.json_in(path))
            kept = spared.get(f"{start:010d}.crc")
            if kept is None or any(note.get(key) != value for key, value in kept.items()):
                needed = set(paths_of(folder, start, kept)) if kept else set()
                with suppress(ValueError, LookupError, TypeError):
                    yield from (own for own in paths_of(folder, start, note) if own not in needed)
            yield path


def owned(folder: Path) -> Iterator[Path]:
    """All but the manifest and the plan."""
    if manifest.is_pack(folder):
        yield from chain(listed(folder, last_manifest(folder)), unfinished(folder))


def remove(path: Path) -> None:
    """A folder goes only if it is a draft, or is empty."""
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
    elif _DRAFT.fullmatch(path.name):
        shutil.rmtree(path, ignore_errors=True)
    else:
        with suppress(OSError):
            path.rmdir()
