"""The job's cache in memory, and its tier on disk: ImageFolder with the training recipe."""

import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import torch
from PIL import Image
from torch.utils import data
from torchvision.datasets import ImageFolder

import stoker
from benchmarks.common import copied_photos, epoch_seconds, photos, report, torchs_best, wanted
from benchmarks.workloads import TRAIN
from stoker import machine
from stoker.cache import job
from stoker.cache.keys import SETTLE_SECONDS
from stoker.decoding import sources
from stoker.fallback import Event
from stoker.loader.swap import engine_of

RANKS, SLOW_FILE_SECONDS = 4, 0.005
ARGUMENTS = {"batch_size": 32, "shuffle": True}


def ours(dataset, **options):
    return stoker.DataLoader(dataset, num_workers="auto", **ARGUMENTS | options)


def counts(loader):
    tally = engine_of(loader).report.tally
    hits = f"{tally[Event.CACHE_HIT]} hits in memory, {tally[Event.DISK_HIT]} on disk"
    return "; ".join([hits, *tally.reasons])


def decoded_bytes(dataset):
    return sum(3 * math.prod(Image.open(path).size) for path, _ in dataset.samples)


def cold_seconds(loader, *folders):
    """An epoch that starts with none of these files in the page cache."""
    for path in (path for each in folders for path in Path(each).rglob("*") if path.is_file()):
        with open(path, "rb") as file:
            os.fdatasync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    return epoch_seconds(loader)


def later_cold_seconds(loader, *folders):
    epoch_seconds(loader)
    return statistics.median(cold_seconds(loader, *folders) for _ in range(3))


def rank_main(folder):
    """Prints the second epoch's seconds with each loader, and what the cache did."""
    torch.distributed.init_process_group("gloo")
    dataset, seconds = ImageFolder(folder, TRAIN), []
    sampler = data.DistributedSampler(dataset)
    loaders = [
        data.DataLoader(dataset, 32, sampler=sampler, num_workers=n, persistent_workers=n > 0)
        for n in (0, max(1, machine.own_cores()))
    ]
    for loader in [*loaders, ours(dataset, shuffle=False, sampler=sampler)]:
        for epoch in range(2):
            sampler.set_epoch(epoch)
            torch.distributed.barrier()
            start = time.perf_counter()
            epoch_seconds(loader)
            torch.distributed.barrier()
        seconds.append(time.perf_counter() - start)
    tally = engine_of(loader).report.tally
    decodes = torch.tensor(tally[Event.KERNEL_DECODE] + tally[Event.PILLOW_DECODE])
    torch.distributed.all_reduce(decodes)
    if torch.distributed.get_rank() == 0:
        print(json.dumps([seconds, int(decodes), engine_of(loader).cache.used]))
    torch.distributed.destroy_process_group()


def ranks(name, dataset, _):
    launcher = ["-m", "torch.distributed.run", "--standalone", f"--nproc-per-node={RANKS}"]
    command = [sys.executable, *launcher, "-m", "benchmarks.bench_cache", dataset.root]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    (*torchs, seconds), decodes, used = json.loads(done.stdout.splitlines()[-1])
    report(name, min(torchs) / seconds, at_least=10)
    report("  copies of the set in memory", used / decoded_bytes(dataset), at_most=1.05, unit="")
    report("  decodes for each file", decodes / len(dataset), at_most=1.01, unit="")


def new_loaders(name, dataset, torchs):
    seconds = []
    for _ in range(4):
        start = time.perf_counter()
        epoch_seconds(ours(dataset))
        seconds.append(time.perf_counter() - start)
    report(name, torchs[0] / statistics.median(seconds[1:]), at_least=12)


def second_run(name, dataset, torchs):
    with tempfile.TemporaryDirectory() as cache_dir:
        seconds = []
        for _ in range(4):
            job.leave()
            seconds.append(epoch_seconds(loader := ours(dataset, cache_dir=cache_dir)))
    report(name, torchs[0] / statistics.median(seconds[1:]), at_least=6, detail=counts(loader))
    report("  the first run's first epoch, which writes", torchs[0] / seconds[0])


def beyond_memory(name, dataset, torchs, at_least=None):
    """torch is timed with a warm page cache, which is in its favour."""
    with tempfile.TemporaryDirectory() as cache_dir:
        loader = ours(dataset, cache=decoded_bytes(dataset) // 4, cache_dir=cache_dir)
        seconds = later_cold_seconds(loader, dataset.root, cache_dir)
    report(name, torchs[1] / seconds, at_least=at_least, detail=counts(loader))
    uncached = later_cold_seconds(ours(dataset, cache=False), dataset.root)
    report("  against cache=False", uncached / seconds, at_least=1)


def large_pngs(name, *_):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "a").mkdir()
        for number, path in enumerate(sorted(photos().glob("*/*.jpg"))[:48]):
            image = Image.open(path).convert("RGB").resize((1600, 1200))
            image.save(Path(folder, "a", f"{number}.png"), compress_level=1)
        time.sleep(SETTLE_SECONDS)
        dataset = ImageFolder(folder, TRAIN)
        with mock.patch.dict(ARGUMENTS, batch_size=8):
            beyond_memory(name, dataset, torchs_best(dataset, **ARGUMENTS), at_least=6)


@contextmanager
def slow_storage():
    """Python can't slow the system calls of a kernel, so each thread's share of a batch's files is
    waited for before them. A look at a file's status takes as long as a read.
    """
    real = sources.launch.run

    def run(task, jobs, count, threads):
        time.sleep(SLOW_FILE_SECONDS * math.ceil(count / threads))
        return real(task, jobs, count, threads)

    with mock.patch.object(sources, "launch", SimpleNamespace(run=run)):
        yield


def slow_source(name, dataset, _):
    def seconds():
        job.leave()
        with tempfile.TemporaryDirectory() as cache_dir:
            loader = ours(dataset, cache=decoded_bytes(dataset) // 4, cache_dir=cache_dir)
            return later_cold_seconds(loader, dataset.root, cache_dir)

    local = seconds()
    with slow_storage():
        report(name, seconds() / local, at_most=1.2, detail="the delay is simulated")


ROWS = {
    f"{RANKS} ranks under torchrun, second epoch": ranks,
    "A new loader for each epoch": new_loaders,
    "cache_dir: first epoch of a second run": second_run,
    "cache_dir: 4 times the memory budget, cold, JPEGs": beyond_memory,
    "cache_dir: 4 times the memory budget, cold, large PNGs": large_pngs,
    "cache_dir: slow storage, time against the local disk's": slow_source,
}


def main():
    with copied_photos(4) as folder:
        dataset = ImageFolder(folder, TRAIN)
        torchs = torchs_best(dataset, **ARGUMENTS)
        epoch_seconds(ours(dataset))  # It loads the kernels.
        for name in filter(wanted, ROWS):
            job.leave()
            ROWS[name](name, dataset, torchs)


if __name__ == "__main__":
    rank_main(sys.argv[1]) if sys.argv[1:] else main()
