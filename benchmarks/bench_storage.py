"""Shuffled reads of users' files and of packs, the recommendation, and the memory of packing."""

import statistics
import tempfile
import threading
import time
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import h5py
import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
from torch.utils.data import Dataset

import stoker
from benchmarks.bench_engine import Made
from benchmarks.common import epoch_seconds, later_epoch_seconds, report, torchs_best, wanted

ROWS, SAME = 20_000, {"batch_size": 64, "shuffle": True}


class Hdf5Rows(Dataset):
    def __init__(self, path):
        self.path = path

    @cached_property
    def columns(self):
        return dict(h5py.File(self.path))

    def __len__(self):
        return ROWS

    def __getitem__(self, index):
        return {name: column[index] for name, column in self.columns.items()}


class ParquetRows(Hdf5Rows):
    """The whole table in memory, which is the quickest of the usual ways."""

    @cached_property
    def columns(self):
        return pq.read_table(self.path)

    def __getitem__(self, index):
        table = self.columns
        return {"x": table["x"][index].values.to_numpy().copy(), "y": table["y"][index].as_py()}


def first_epoch(path):
    start = time.perf_counter()
    epoch_seconds(stoker.DataLoader(stoker.PackedDataset(path), num_workers="auto", **SAME))
    return time.perf_counter() - start


def peak_of(work):
    """The most private memory in any child meanwhile."""
    peak, done = [0], threading.Event()

    def watch():
        while not done.wait(0.02):
            for child in psutil.Process().children():
                with suppress(psutil.Error):
                    peak[0] = max(peak[0], child.memory_info().rss)

    (watcher := threading.Thread(target=watch)).start()
    work()
    done.set()
    watcher.join()
    return peak[0]


def values():
    return np.random.default_rng(0).integers(99, size=(ROWS, 256)).astype("f4")


def files(folder):
    x, y = values(), np.arange(ROWS)
    with h5py.File(folder / "a.h5", "w") as file:
        file.create_dataset("x", data=x, compression="gzip")
        file["y"] = y
    table = pa.table({"x": pa.FixedSizeListArray.from_arrays(x.ravel(), 256), "y": y})
    pq.write_table(table, folder / "a.parquet", row_group_size=2000)
    stoker.DataLoader(stoker.PackedDataset(folder / "a.h5"))
    # A Parquet epoch is over in a fraction of a second, so one run says little.
    for name, kind, runs in (("a.h5", Hdf5Rows, 1), ("a.parquet", ParquetRows, 5)):
        if not wanted(f"files {name}"):
            continue
        path = folder / name
        ratios = [torchs_best(kind(path), **SAME)[0] / first_epoch(path) for _ in range(runs)]
        detail = " ".join(f"{ratio:.1f}" for ratio in ratios)
        report(
            f"First shuffled epoch of {name}", statistics.median(ratios), at_least=5, detail=detail
        )


def packs(folder):
    for index, row in enumerate(values()):
        np.save(folder / f"{index}.npy", row)
    loose = Made(lambda index: np.load(folder / f"{index}.npy"), ROWS)
    stoker.pack(loose, folder / "pack")
    theirs = torchs_best(loose, **SAME)[0]
    report(
        "A pack against a file for each sample", theirs / first_epoch(folder / "pack"), at_least=10
    )
    start = time.perf_counter()
    result, speeds = stoker.compare_formats(loose, folder), {}
    report("Time to compare formats", time.perf_counter() - start, at_most=60, unit=" s")
    for each in result.results[2:]:
        stoker.pack(loose, folder / "pack", each.format, each.compression, force=True)
        loader = stoker.DataLoader(
            stoker.PackedDataset(folder / "pack", cache=False), num_workers="auto", **SAME
        )
        speeds[each.format, each.compression] = 1 / later_epoch_seconds(
            loader, 1 if each.compression else 9
        )
    chosen = tuple(result.recommendation.values())
    share = 100 * speeds[chosen] / max(speeds.values())
    report(
        "The recommended format, against the fastest",
        share,
        at_least=90,
        unit="%",
        detail=str(chosen),
    )


def memory(folder):
    small, large = (
        peak_of(
            lambda n=n: stoker.pack(
                Made(lambda i: np.full(50_000, i, "f4"), n), folder / "pack", force=True
            )
        )
        for n in (800, 8000)
    )
    report("Peak memory for ten times the data", large / small, at_most=1.1)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        files(Path(name))
        for part in (packs, memory):
            if wanted(part.__name__):
                part(Path(name))
