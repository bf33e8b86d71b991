"""Writes a sample of a dataset in each format, and reads it back through a real loader."""

import os
import shutil
import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, pairwise, repeat
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from torch.utils.data import default_collate

from stoker.errors import StokerError
from stoker.inspection import handles
from stoker.loader.dataloader import DataLoader
from stoker.processes.isolate import isolated
from stoker.redaction import redact
from stoker.storage import sizes
from stoker.storage.dataset import PackedDataset
from stoker.storage.formats import FORMATS, codec_for
from stoker.storage.formats.compression import LEVELS
from stoker.storage.writing.packer import finish
from stoker.storage.writing.shard import Shards
from stoker.storage.writing.source import PackSource

SAMPLE_BYTES, SAMPLE_ROWS, SAMPLE_SECONDS = 48 * 2**20, 8192, 5.0
#: Fields in all. Formats that make a file of each are given fewer, and their figures are scaled.
SAMPLE_FIELDS, SAMPLE_MEMBERS = 200_000, 16_384
READ_SECONDS, STUCK_SECONDS, BATCH_SIZE, PARTS = 0.4, 120.0, 32, 4


@dataclass
class FormatResult:
    #: None for the dataset as it is now.
    format: str | None
    compression: str | None = None
    error: str | None = None
    bytes: int | None = None
    write_seconds: float | None = None
    #: Samples a second, under "shuffled_warm", "shuffled_cold", "ordered_warm" and "ordered_cold".
    speeds: dict[str, float | None] = field(default_factory=dict)
    spread: float | None = None
    #: What the reading process and its workers grew by, apart from mapped files.
    memory: int | None = None


def candidates() -> Iterator[tuple[str, str | None]]:
    for name in ("files", *(name for name in FORMATS if name != "files")):
        yield from zip(repeat(name), [None, *(LEVELS if FORMATS[name].compressible else ())])


@dataclass(frozen=True)
class DatasetSample:
    source: PackSource
    #: From all over the dataset, in order.
    indices: list[int]
    frozen: list[Any]
    shard_rows: int

    @classmethod
    def of(cls, source: PackSource) -> "DatasetSample":
        return cls(source, *isolated(partial(_take, source)))

    def write(self, folder: Path, format: str, compression: str | None) -> float:
        """Returns the share of the samples that it wrote."""
        shards = Shards(folder, format, codec_for(format, compression, None), self.source.like)
        most = max(2, SAMPLE_MEMBERS // self.source.n_columns)
        step = -(-len(self.frozen) // most) if FORMATS[format].has_members else 1
        samples, rows = self.frozen[::step], self.shard_rows
        entries = [
            shards.write(at, samples[at : at + rows])[0] for at in range(0, len(samples), rows)
        ]
        finish(shards, entries, self.source)
        return len(samples) / len(self.frozen)


def _take(source: PackSource) -> tuple[list[int], list[Any], int]:
    length, deadline = len(source.dataset), time.perf_counter() + SAMPLE_SECONDS
    count = min(length, SAMPLE_ROWS, SAMPLE_FIELDS // source.n_columns)
    taken, held = {}, 0
    for index in np.random.default_rng(0).choice(length, count, replace=False).tolist():
        taken[index], n_bytes = source.at(index)
        held += n_bytes
        if len(taken) >= 2 and (held > SAMPLE_BYTES or time.perf_counter() > deadline):
            break
    rows = max(1, sizes.SHARD_BYTES * len(taken) // max(1, held))
    return sorted(taken), [taken[index] for index in sorted(taken)], rows


def measure_format(
    sample: DatasetSample, folder: Path, transform: Any, format: str, compression: str | None
) -> FormatResult:
    result = FormatResult(format, compression)
    try:
        start = time.perf_counter()
        share = sample.write(folder, format, compression)
        result.write_seconds = (time.perf_counter() - start) / share
        files = [path for path in folder.rglob("*") if path.is_file()]
        used = (max(s.st_size, 512 * getattr(s, "st_blocks", 0)) for s in map(os.stat, files))
        result.bytes = round(sum(used) / share)
        opener = partial(PackedDataset, folder, transform, cache=False)
        return measure(result, opener, files)
    except StokerError as error:
        return FormatResult(format, compression, str(error))
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def measure(
    result: FormatResult,
    open_dataset: Callable[[], Any],
    own_files: list[Path],
) -> FormatResult:
    """Caches are off, as they would hide the format. Only stoker's own files are evicted."""
    inherited = handles.offsets()

    def work() -> FormatResult:
        handles.unshare(None, inherited)
        batching, before = _batching_for(open_dataset()), _memory()
        for order in ("shuffled", "ordered"):
            is_cold = _evict(own_files)
            loader = DataLoader(
                open_dataset(),
                shuffle=order == "shuffled",
                num_workers="auto",
                persistent_workers=True,
                cache=False,
                **batching,
            )
            first, _ = _speed([loader])
            result.speeds[f"{order}_cold"] = first if is_cold else None
            for path in own_files:
                path.read_bytes()
            result.speeds[f"{order}_warm"], spread = _speed(repeat(loader))
            if order == "shuffled":
                result.spread, result.memory = spread, max(0, _memory() - before)
            del loader  # Mapped pages can't be evicted.
        return result

    try:
        return isolated(work, STUCK_SECONDS)
    except Exception as error:  # The user's code may raise anything.
        return FormatResult(
            result.format, result.compression, redact(f"{type(error).__name__}: {error}")[:300]
        )


def _batching_for(dataset: Any) -> dict[str, Any]:
    """Slow samples go in smaller batches, which are as quick for them, so as to end in time."""
    samples, deadline = [dataset[0]], time.perf_counter() + READ_SECONDS
    while len(samples) < min(len(dataset), BATCH_SIZE) and time.perf_counter() < deadline:
        samples.append(dataset[len(samples)])
    size = BATCH_SIZE if time.perf_counter() < deadline else max(1, len(samples) // PARTS)
    try:
        default_collate(samples)
    except (TypeError, RuntimeError, KeyError):
        return {"batch_size": size, "collate_fn": list}
    return {"batch_size": size}


def _speed(epochs: Any) -> tuple[float, float | None]:
    """Samples a second, and their spread over parts of the time."""
    start = time.perf_counter()
    marks, samples = [(start, 0)], 0
    for loader in epochs:
        full, rest = divmod(len(loader.dataset), loader.batch_size)
        for _, size in zip(loader, chain(repeat(loader.batch_size, full), [rest]), strict=False):
            samples += size
            if (now := time.perf_counter()) >= marks[-1][0] + READ_SECONDS / PARTS:
                marks.append((now, samples))
                if now >= start + READ_SECONDS:
                    speeds = [(n - m) / (b - a) for (a, m), (b, n) in pairwise(marks)]
                    spread = (
                        statistics.stdev(speeds) / statistics.fmean(speeds) if speeds[1:] else None
                    )
                    return samples / (now - start), spread
    return samples / (time.perf_counter() - start), None


def _evict(files: list[Path]) -> bool:
    if not files or not hasattr(os, "posix_fadvise"):
        return False
    for path in files:
        with path.open("rb") as file:
            os.fdatasync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    return True


def _memory() -> int:
    own = psutil.Process()
    info = own.memory_info()
    return (
        info.rss
        - getattr(info, "shared", 0)
        + sum(c.memory_full_info().uss for c in own.children())
    )
