"""Writes a pack: in parallel, a shard at a time, so that it can be resumed."""

import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import count, pairwise
from pathlib import Path
from typing import Any, cast

import numpy as np
from torch.utils.data import IterableDataset

from stoker.errors import StokerError
from stoker.inspection import handles
from stoker.inspection.datasets import attributes
from stoker.inspection.wrappers import exact_type, inner_datasets
from stoker.processes import pool
from stoker.progress import progress
from stoker.record.files import write_whole
from stoker.storage import manifest, sizes
from stoker.storage.dataset import PackedDataset
from stoker.storage.formats import FORMATS, huggingface
from stoker.storage.manifest import DatasetAttributes, ListedShard, Manifest, PackPlan, ShardEntry
from stoker.storage.writing import destination, ownership
from stoker.storage.writing.shard import Shards
from stoker.storage.writing.source import PackSource, described


@dataclass
class _PackJob:
    source: PackSource
    shards: Shards
    assume_unchanged: bool
    #: Files that forked children must stop sharing.
    inherited: dict[int, int] = field(default_factory=dict)


def write_packs(
    packs: Sequence[tuple[PackSource, Shards]],
    out: Path,
    force: bool,
    assume_unchanged: bool,
    cluster: str | None,
) -> list[tuple[Manifest, int]]:
    """Returns each one's manifest, and how many rows were kept from an earlier run.

    Nothing is deleted before all folders are checked, and no pack is finished before all are
    written, so the same call resumes them all.
    """
    if len(packs) > 1:
        destination.check_room_for([shards.folder.name for _, shards in packs], out, force)
    plans = [_plan(source, shards) for source, shards in packs]
    kept = [
        destination.resumes(s.folder, plan, force)
        for (_, s), plan in zip(packs, plans, strict=True)
    ]
    if len(packs) > 1:
        destination.remove_pack(out)
    for (_, shards), plan, resumes in zip(packs, plans, kept, strict=True):
        if not resumes:
            destination.start(shards.folder, plan)
    try:
        written = [
            _written(_PackJob(source, shards, assume_unchanged), cluster)
            for source, shards in packs
        ]
        return [
            (finish(shards, entries, source), resumed)
            for (source, shards), (entries, resumed) in zip(packs, written, strict=True)
        ]
    except OSError as error:
        raise StokerError(
            f"{out} is unfinished: {error.strerror or error}. Run the same command to resume it."
        ) from error


def _plan(source: PackSource, shards: Shards) -> PackPlan:
    rows = None if isinstance(source.dataset, IterableDataset) else len(source.dataset)
    return {
        "format": shards.format,
        "compression": shards.codec.name,
        "level": shards.codec.level,
        "rows": rows,
        "max_side": source.shrink.max_side if source.shrink else None,
        "witness": source.witness,
    }


def _written(job: _PackJob, cluster: str | None) -> tuple[list[ShardEntry], int]:
    source, shards = job.source, job.shards
    is_stream = isinstance(source.dataset, IterableDataset)
    entries, resumed = {}, 0
    with progress("Packing", None if is_stream else len(source.dataset)) as advance:
        for start, entry, was_done in _stream(source, shards) if is_stream else _rows(job, cluster):
            entries[start] = entry
            resumed += entry["rows"] * was_done
            advance(entry["rows"])
    return [entries[start] for start in sorted(entries)], resumed


def finish(shards: Shards, entries: list[ShardEntry], source: PackSource) -> Manifest:
    structures: dict[str, int] = {}

    def number_of(entry: ShardEntry) -> int:
        return structures.setdefault(json.dumps(entry["structure"]), len(structures))

    listed: list[ListedShard] = [{**entry, "structure": number_of(entry)} for entry in entries]
    content: Manifest = {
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
    for path in ownership.unfinished(shards.folder, but=entries):
        ownership.remove(path)
    (shards.folder / manifest.PLAN).unlink(missing_ok=True)
    return content


def _attributes(dataset: Any) -> DatasetAttributes:
    """The names of its classes, unless its parts number them differently."""
    first, *others = map(_names_in, inner_datasets(dataset, exact_type))
    return first if all(names in (first, {}) for names in others) else {}


def _names_in(part: Any) -> DatasetAttributes:
    if type(part) is PackedDataset:
        own = {key: vars(part)[key] for key in ("classes", "class_names") if key in vars(part)}
        return cast(DatasetAttributes, own)
    if type(part).__module__.startswith("datasets.") and part.features:
        return huggingface.class_attributes(part.features.to_dict())
    classes: Any = attributes(part).get("classes")
    classes = classes.tolist() if isinstance(classes, np.ndarray) else classes
    is_plain = isinstance(classes, list | tuple) and all(isinstance(n, str | int) for n in classes)
    return {"classes": list(classes)} if is_plain else {}


def shard_rows(rows: int, sample_bytes: float) -> int:
    n_bytes = min(
        max(sizes.SHARD_BYTES, rows * sample_bytes / sizes.MANY_SHARDS), sizes.LARGEST_SHARD_BYTES
    )
    spread = max(sizes.FEWEST_SHARD_ROWS, math.ceil(rows / sizes.FEWEST_SHARDS))
    return max(1, min(int(n_bytes / sample_bytes), spread))


def _rows(job: _PackJob, cluster: str | None) -> Iterator[tuple[int, ShardEntry, bool]]:
    source, shards = job.source, job.shards
    rows = len(source.dataset)
    members = source.n_columns * (source.is_bulk and FORMATS[shards.format].has_members)
    step = shard_rows(rows, source.sample_bytes + members * sizes.VALUE_OVERHEAD_BYTES)
    edges = [0, rows]
    if 0 < len(source.runs) <= sizes.MANY_SHARDS:
        # Images from one part and tensors from the next would share no column but JSON.
        edges, shards = [*(run.start for run in source.runs), rows], replace(shards, like=None)
    inherited = {} if cluster or not pool.CAN_FORK else handles.offsets()
    job = replace(job, shards=shards, inherited=inherited)
    tasks = (range(a, min(a + step, z)) for at, z in pairwise(edges) for a in range(at, z, step))
    for task, result in pool.run(_write, tasks, shared=job, cluster=cluster):
        if isinstance(result, pool.LostTask):
            raise StokerError(f"{described(task)} can't be packed: {result}")
        yield task.start, *result


def _write(job: _PackJob, rows: range) -> tuple[ShardEntry, bool]:
    handles.unshare(job.source.dataset, job.inherited)
    job.inherited = {}
    # Taken before the files are read, so that a change in between shows in the next run.
    identity = job.source.identity(rows)
    kept = job.shards.finished(rows.start, identity=identity)
    if job.assume_unchanged and not identity and job.shards.finished(rows.start, rows=len(rows)):
        kept = job.shards.finished(rows.start, ends=job.source.ends(rows))
    if kept:
        return kept, True
    samples, ends = job.source.samples(rows)
    return job.shards.write(rows.start, samples, ends=ends, identity=identity)


def _stream(source: PackSource, shards: Shards) -> Iterator[tuple[int, ShardEntry, bool]]:
    stream, samples, held, start = iter(source.dataset), [], 0, 0
    for index in count():
        try:
            sample, n_bytes = source.frozen(stream.__next__, index)
        except StopIteration:
            break
        samples.append(sample)
        if (held := held + n_bytes) >= sizes.SHARD_BYTES:
            yield start, *shards.write(start, samples)
            samples, held, start = [], 0, index + 1
    if samples:
        yield start, *shards.write(start, samples)
