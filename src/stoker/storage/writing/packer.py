"""Writes a pack: in parallel, a shard at a time, so that it can be resumed."""

import json
import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import count, pairwise
from typing import Any

from torch.utils.data import IterableDataset

from stoker import handles, pool
from stoker.anatomy import attributes, locate
from stoker.errors import StokerError
from stoker.progress import progress
from stoker.record.files import write_whole
from stoker.storage import manifest, sizes
from stoker.storage.formats import FORMATS
from stoker.storage.formats.base import INDEX_FOLDER
from stoker.storage.writing import destination
from stoker.storage.writing.shard import Entry, Shards
from stoker.storage.writing.source import Source, described


@dataclass
class _Job:
    source: Source
    shards: Shards
    #: Files that forked children must stop sharing.
    inherited: dict[int, int] = field(default_factory=dict)


def write_packs(
    packs: Sequence[tuple[Source, Shards]], force: bool, cluster: str | None
) -> list[tuple[dict[str, Any], int]]:
    """Returns each one's manifest, and how many rows an earlier run had written.

    None is finished before all are written, so the same call resumes them all.
    """
    plans = [_plan(source, shards) for source, shards in packs]
    kept = [
        destination.resumes(s.folder, plan, force)
        for (_, s), plan in zip(packs, plans, strict=True)
    ]
    for (_, shards), plan, resumes in zip(packs, plans, kept, strict=True):
        if not resumes:
            destination.start(shards.folder, plan)
    try:
        written = [_written(source, shards, cluster) for source, shards in packs]
        return [
            (finish(shards, entries, source), resumed)
            for (source, shards), (entries, resumed) in zip(packs, written, strict=True)
        ]
    except OSError as error:
        folder = os.path.commonpath([shards.folder for _, shards in packs])
        raise StokerError(
            f"{folder} is unfinished: {error.strerror or error}. Run the same command to resume it."
        ) from error


def _plan(source: Source, shards: Shards) -> dict[str, Any]:
    rows = None if isinstance(source.dataset, IterableDataset) else len(source.dataset)
    return {
        "format": shards.format,
        "compression": shards.codec.name,
        "level": shards.codec.level,
        "rows": rows,
        "max_side": source.max_side,
        "witness": source.witness,
    }


def _written(source: Source, shards: Shards, cluster: str | None) -> tuple[list[Entry], int]:
    is_stream = isinstance(source.dataset, IterableDataset)
    entries, resumed = {}, 0
    with progress("Packing", None if is_stream else len(source.dataset)) as advance:
        for start, entry, was_done in (
            _stream(source, shards) if is_stream else _rows(source, shards, cluster)
        ):
            entries[start] = entry
            resumed += entry["rows"] * was_done
            advance(entry["rows"])
    return [entries[start] for start in sorted(entries)], resumed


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
            destination.remove(path)
    return content


def _attributes(dataset: Any) -> dict[str, Any]:
    classes = attributes(
        dataset if isinstance(dataset, IterableDataset) else locate(dataset, 0)[0]
    ).get("classes")
    is_plain = isinstance(classes, list | tuple) and all(type(name) is str for name in classes)
    return {"classes": classes} if is_plain else {}


def shard_rows(rows: int, sample_bytes: float) -> int:
    n_bytes = min(
        max(sizes.SHARD_BYTES, rows * sample_bytes / sizes.MANY_SHARDS), sizes.LARGEST_SHARD_BYTES
    )
    spread = max(sizes.FEWEST_SHARD_ROWS, math.ceil(rows / sizes.FEWEST_SHARDS))
    return max(1, min(int(n_bytes / sample_bytes), spread))


def _rows(source: Source, shards: Shards, cluster: str | None) -> Iterator[tuple[int, Entry, bool]]:
    rows = len(source.dataset)
    members = source.n_columns * (source.is_bulk and FORMATS[shards.format].has_members)
    step = shard_rows(rows, source.sample_bytes + members * sizes.VALUE_OVERHEAD_BYTES)
    edges = [0, rows]
    if 0 < len(source.runs) <= sizes.MANY_SHARDS:
        # Images from one part and tensors from the next would share no column but JSON.
        edges, shards = [*(run.start for run in source.runs), rows], replace(shards, like=None)
    job = _Job(source, shards, {} if cluster or not pool.CAN_FORK else handles.offsets())
    tasks = (range(a, min(a + step, z)) for at, z in pairwise(edges) for a in range(at, z, step))
    for task, result in pool.run(_write, tasks, shared=job, cluster=cluster):
        if isinstance(result, pool.Lost):
            raise StokerError(f"{described(task)} can't be packed: {result}")
        yield task.start, *result


def _write(job: _Job, rows: range) -> tuple[Entry, bool]:
    handles.unshare(job.source.dataset, job.inherited)
    job.inherited = {}
    entry = job.shards.finished(rows.start)
    if entry and entry["rows"] == len(rows) and entry.pop("ends") == job.source.ends(rows):
        return entry, True
    return job.shards.write(rows.start, *job.source.samples(rows)), False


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
