"""What the profiler costs, how true it is, and how long things take to start."""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder

import stoker
from benchmarks import workloads
from benchmarks.common import epoch_seconds, photos, report

FIRST_BATCH = f"""
import time, torch, torchvision
from benchmarks.workloads import TRAIN
images = torchvision.datasets.ImageFolder({str(photos())!r}, TRAIN)
start = time.perf_counter()
import stoker
next(iter(stoker.DataLoader(images, 32, True, num_workers="auto")))
print(time.perf_counter() - start)
"""


def plain_and_profiled(loader, rounds):
    """Seconds for an epoch, in pairs that follow each other."""
    pairs = []
    for _ in range(rounds):
        plain = epoch_seconds(loader)
        with stoker.profile(quiet=True):
            pairs.append((plain, epoch_seconds(loader)))
    return pairs


def seconds_of(*words):
    start = time.perf_counter()
    subprocess.run([sys.executable, *words], check=True, capture_output=True)
    return time.perf_counter() - start


def page_seconds():
    """Until every chart of a million batches is drawn, in a browser that has finished starting."""
    from playwright.sync_api import sync_playwright

    with stoker.profile(quiet=True) as result:
        for _ in stoker.watch(range(1_000_000)):
            pass
    times = []
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        result.save(path := Path(folder, "run.html"))
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for _ in range(3):
            page = browser.new_page()
            time.sleep(1)
            start = time.perf_counter()
            page.goto(path.as_uri())
            page.evaluate("new Promise(done => requestAnimationFrame(() => setTimeout(done)))")
            times.append(time.perf_counter() - start)
            page.close()
    return statistics.median(times)


def main():
    images = ImageFolder(photos(), workloads.TRAIN)
    twice = [*range(len(images))] * 3
    pairs = plain_and_profiled(DataLoader(images, 32, sampler=twice, num_workers=2), 24)
    costs = [100 * (b / a - 1) for a, b in pairs]
    error = f"±{statistics.stdev(costs) / len(costs) ** 0.5:.1f}%"
    report(
        "Cost on a loop bound by JPEGs", statistics.median(costs), at_most=2, unit="%", detail=error
    )
    pairs = plain_and_profiled(DataLoader(range(50_000), None), 5)
    report(
        "Cost on a trivial loop",
        statistics.median(b - a for a, b in pairs) * 20,
        at_most=20,
        unit=" µs",
    )
    with stoker.profile(quiet=True) as result:
        start, stepping = time.perf_counter(), 0.0
        for _ in DataLoader(images, 32, sampler=twice, num_workers=2):
            before = time.perf_counter()
            time.sleep(0.03)
            stepping += time.perf_counter() - before
        watched = 1 - stepping / (time.perf_counter() - start)
    report(
        "Wait against a stopwatch",
        100 * abs(result.data_wait_fraction - watched),
        at_most=2,
        unit=" points",
    )
    report(
        "stoker --help",
        min(seconds_of("-m", "stoker", "--help") for _ in range(3)),
        at_most=0.3,
        unit=" s",
    )
    report("To open the page of a million batches", page_seconds(), at_most=2, unit=" s")
    with tempfile.TemporaryDirectory() as folder:
        env = os.environ | {"NUMBA_CACHE_DIR": folder}
        for name, limit in (("the first run ever", 5), ("later runs", 1)):
            seconds = float(subprocess.check_output([sys.executable, "-c", FIRST_BATCH], env=env))
            report(f"To the first batch, {name}", seconds, at_most=limit, unit=" s")


if __name__ == "__main__":
    main()
