"""Writes a pack: in parallel, a shard at a time, so that it can be resumed."""

import json
import math
import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any

from torch.utils.data import IterableDataset

from stoker import handles, pool
from stoker.anatomy import attributes, locate
from stoker.errors import StokerError
from stoker.progress import progress
from stoker.record.files import write_whole
from stoker.storage import manifest, sizes
from stoker.storage.formats.base import INDEX_FOLDER
from stoker.storage.writing.shard import Entry, Shards, ends_of
from stoker.storage.writing.source import Source

#: The names that a pack uses. Nothing else in its folder is ever deleted.
_OWN = re.compile(rf"\d{{10}}(\..+)?|{INDEX_FOLDER}|\.?({manifest.NAME}|{manifest.PLAN})(\.\d+)?")


@dataclass
class _Job:
    source: Source
    shards: Shards
    #: Files that forked children must stop sharing.
    inherited: dict[int, int] = field(default_factory=dict)


def write_pack(
    source: Source, shards: Shards, force: bool, cluster: str | None
) -> tuple[dict[str, Any], int]:
    """Returns the manifest, and how many rows an earlier run had written."""
    is_stream = isinstance(source.dataset, IterableDataset)
    rows = None if is_stream else len(source.dataset)
    plan = {"format": shards.format, "compression": shards.codec.name, "level": shards.codec.level}
    plan |= {"rows": rows, "max_side": source.max_side, "witness": source.witness}
    _prepare(shards.folder, plan, force, resumable=not is_stream)
    entries, resumed = {}, 0
    try:
        with progress("Packing", rows) as advance:
            for start, entry, was_done in (
                _stream(source, shards) if is_stream else _rows(source, shards, cluster)
            ):
                entries[start] = entry
                resumed += entry["rows"] * was_done
                advance(entry["rows"])
        return finish(shards, [entries[start] for start in sorted(entries)], source), resumed
    except OSError as error:
        raise StokerError(
            f"{shards.folder} is unfinished: {error.strerror or error}. "
            "Run the same command to resume it."
        ) from error


def finish(shards: Shards, entries: list[Entry], source: Source) -> dict[str, Any]:
    structures: dict[str, int] = {}
    listed = [
        entry
        | {"structure": structures.setdefault(json.dumps(entry["structure"]), len(structures))}
        for entry in entries
    ]
    content = {
        "version": manifest.VERSION,
        "format": shards.format,
        "compression": shards.codec.name,
        "level": shards.codec.level,
        "rows": sum(entry["rows"] for entry in entries),
        "attributes": _attributes(source.dataset),
        "structures": list(map(json.loads, structures)),
        "shards": listed,
    }
    write_whole(shards.folder / manifest.NAME, content)
    (shards.folder / manifest.PLAN).unlink(missing_ok=True)
    for path in list((shards.folder / INDEX_FOLDER).iterdir()):
        if path.suffix not in (".crc", ".idx"):
            _remove(path)
    return content


def _attributes(dataset: Any) -> dict[str, Any]:
    classes = attributes(
        dataset if isinstance(dataset, IterableDataset) else locate(dataset, 0)[0]
    ).get("classes")
    is_plain = isinstance(classes, list | tuple) and all(type(name) is str for name in classes)
    return {"classes": classes} if is_plain else {}


def _prepare(folder: Path, plan: dict[str, Any], force: bool, resumable: bool) -> None:
    if folder.exists() and not folder.is_dir():
        raise StokerError(f"{folder} is a file. A pack is a folder: name a new one.")
    held = list(folder.iterdir()) if folder.exists() else []
    if held and not manifest.is_pack(folder):
        raise StokerError(
            f"{folder} holds other files, and is not a pack. Name a new or empty folder."
        )
    if held and not force:
        if (folder / manifest.NAME).exists():
            raise StokerError(
                f"{folder} is a pack already. Name another folder, or replace it with --force."
            )
        with suppress(ValueError):
            if json.loads((folder / manifest.PLAN).read_bytes()) == plan:
                if resumable:
                    return
                force = True
        if not force:
            raise StokerError(f"{folder} is half of another pack. Start again with --force.")
    folder.mkdir(parents=True, exist_ok=True)
    # From here on it is an unfinished pack, and one that no run will resume until it is emptied.
    write_whole(folder / manifest.PLAN, None)
    for path in sorted(held, key=lambda path: path.name != manifest.NAME):
        if _OWN.fullmatch(path.name) and path.name != manifest.PLAN:
            _remove(path)
    write_whole(folder / manifest.PLAN, plan)


def _remove(path: Path) -> None:
    shutil.rmtree(path, ignore_errors=True) if path.is_dir() else path.unlink(missing_ok=True)


def shard_rows(rows: int, sample_bytes: float) -> int:
    n_bytes = min(
        max(sizes.SHARD_BYTES, rows * sample_bytes / sizes.MANY_SHARDS), sizes.LARGEST_SHARD_BYTES
    )
    spread = max(sizes.FEWEST_SHARD_ROWS, math.ceil(rows / sizes.FEWEST_SHARDS))
    return max(1, min(int(n_bytes / sample_bytes), spread))


def _rows(source: Source, shards: Shards, cluster: str | None) -> Iterator[tuple[int, Entry, bool]]:
    rows = len(source.dataset)
    step = shard_rows(rows, source.sample_bytes)
    job = _Job(source, shards, {} if cluster or not pool.CAN_FORK else handles.offsets())
    tasks = (range(start, min(start + step, rows)) for start in range(0, rows, step))
    for task, result in pool.run(_write, tasks, shared=job, cluster=cluster):
        if isinstance(result, pool.Lost):
            raise StokerError(
                f"samples {task.start:,} to {task.stop - 1:,} can't be packed: {result}"
            )
        yield task.start, *result


def _write(job: _Job, rows: range) -> tuple[Entry, bool]:
    handles.unshare(job.source.dataset, job.inherited)
    job.inherited = {}
    if entry := job.shards.finished(rows.start):
        ends = ends_of([job.source.at(row)[0] for row in (rows[0], rows[-1])])
        if entry.pop("ends") == ends and entry["rows"] == len(rows):
            return entry, True
    return job.shards.write(rows.start, [job.source.at(row)[0] for row in rows]), False


def _stream(source: Source, shards: Shards) -> Iterator[tuple[int, Entry, bool]]:
    stream, samples, held, start = iter(source.dataset), [], 0, 0
    for index in count():
        try:
            sample, n_bytes = source.frozen(stream.__next__, index)
        except StopIteration:
            break
        samples.append(sample)
        if (held := held + n_bytes) >= sizes.SHARD_BYTES:
            yield start, shards.write(start, samples), False
            samples, held, start = [], 0, index + 1
    if samples:
        yield start, shards.write(start, samples), False
