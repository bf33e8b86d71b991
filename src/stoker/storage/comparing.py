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

from stoker import handles
from stoker.errors import StokerError
from stoker.isolate import isolated
from stoker.loader.dataloader import DataLoader
from stoker.storage import sizes
from stoker.storage.dataset import PackedDataset
from stoker.storage.formats import FORMATS, codec_for
from stoker.storage.formats.compression import LEVELS
from stoker.storage.writing.packer import finish
from stoker.storage.writing.shard import Shards
from stoker.storage.writing.source import Source

SAMPLE_BYTES, SAMPLE_ROWS, SAMPLE_SECONDS = 48 * 2**20, 8192, 5.0
READ_SECONDS, STUCK_SECONDS, BATCH_SIZE, PARTS = 0.4, 120.0, 32, 4


@dataclass
class Measured:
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


def take_sample(source: Source) -> tuple[list[int], list[Any], int]:
    """Indices from all over the dataset, their frozen samples, and the rows for a shard."""
    length, deadline = len(source.dataset), time.perf_counter() + SAMPLE_SECONDS
    taken, held = {}, 0
    for index in (
        np.random.default_rng(0).choice(length, min(length, SAMPLE_ROWS), replace=False).tolist()
    ):
        taken[index], n_bytes = source.at(index)
        held += n_bytes
        if len(taken) >= 2 and (held > SAMPLE_BYTES or time.perf_counter() > deadline):
            break
    rows = max(1, sizes.SHARD_BYTES * len(taken) // held)
    return sorted(taken), [taken[index] for index in sorted(taken)], rows


def write_sample(
    source: Source,
    samples: list[Any],
    rows: int,
    folder: Path,
    format: str,
    compression: str | None,
) -> None:
    shards = Shards(folder, format, codec_for(format, compression, None), source.like)
    starts = range(0, len(samples), rows)
    finish(shards, [shards.write(start, samples[start : start + rows]) for start in starts], source)


def measure_format(
    write: Callable[..., None], folder: Path, transform: Any, format: str, compression: str | None
) -> Measured:
    result = Measured(format, compression)
    try:
        start = time.perf_counter()
        write(folder, format, compression)
        result.write_seconds = time.perf_counter() - start
        files = [path for path in folder.rglob("*") if path.is_file()]
        result.bytes = sum(
            max(s.st_size, 512 * getattr(s, "st_blocks", 0)) for s in map(os.stat, files)
        )
        return measure(result, partial(PackedDataset, folder, transform, cache=False), files)
    except StokerError as error:
        return Measured(format, compression, str(error))
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def measure(
    result: Measured, open_dataset: Callable[[], Any], own_files: list[Path] | None
) -> Measured:
    """Caches are off, as they would hide the format. Only stoker's own files are evicted."""
    inherited = handles.offsets()

    def work() -> Measured:
        handles.unshare(None, inherited)
        collate, before = _collate_for(open_dataset()), _memory()
        for order in ("shuffled", "ordered"):
            options = {"shuffle": order == "shuffled", "collate_fn": collate, "cache": False}
            make: Any = partial(
                DataLoader,
                batch_size=BATCH_SIZE,
                num_workers="auto",
                persistent_workers=True,
                **options,
            )
            is_cold = own_files is not None and _evict(own_files)
            result.speeds[f"{order}_cold"] = _speed([make(open_dataset())])[0] if is_cold else None
            for path in own_files or ():
                path.read_bytes()
            loader = make(open_dataset())
            _speed([loader])
            result.speeds[f"{order}_warm"], spread = _speed(repeat(loader))
            if order == "shuffled":
                result.spread, result.memory = spread, max(0, _memory() - before)
            del loader  # Mapped pages can't be evicted.
        return result

    try:
        return isolated(work, STUCK_SECONDS)
    except Exception as error:  # The user's code may raise anything.
        return Measured(result.format, result.compression, f"{type(error).__name__}: {error}"[:300])


def _collate_for(dataset: Any) -> Any:
    try:
        default_collate([dataset[index] for index in range(min(len(dataset), BATCH_SIZE))])
    except (TypeError, RuntimeError, KeyError):
        return list
    return None


def _speed(epochs: Any) -> tuple[float, float | None]:
    """Samples a second, and their spread over parts of the time."""
    start = time.perf_counter()
    marks, samples = [(start, 0)], 0
    for loader in epochs:
        length = len(loader.dataset)
        for _, size in zip(
            loader,
            chain(repeat(BATCH_SIZE, length // BATCH_SIZE), [length % BATCH_SIZE]),
            strict=False,
        ):
            samples += size
            if (now := time.perf_counter()) >= marks[-1][0] + READ_SECONDS / PARTS:
                marks.append((now, samples))
            if len(marks) > PARTS:
                speeds = [(n - m) / (b - a) for (a, m), (b, n) in pairwise(marks)]
                return samples / (now - start), statistics.stdev(speeds) / statistics.fmean(speeds)
    return samples / (time.perf_counter() - start), None


def _evict(files: list[Path]) -> bool:
    if not hasattr(os, "posix_fadvise"):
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
