"""What the profiler costs, how true it is, and how long things take to start."""

import os
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import nullcontext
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


def cpu_seconds():
    """Of this process, and of the workers that have ended."""
    used = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(each.ru_utime + each.ru_stime for each in used)


def timed_epoch(loader, is_profiled):
    """Seconds on the clock and on the CPU."""
    with stoker.profile(quiet=True) if is_profiled else nullcontext():
        before = cpu_seconds()
        return epoch_seconds(loader), cpu_seconds() - before


def plain_and_profiled(loader, rounds):
    """Pairs of epochs that follow each other. The two take turns to go first."""
    pairs = []
    for number in range(rounds):
        order = (True, False) if number % 2 else (False, True)
        times = {is_profiled: timed_epoch(loader, is_profiled) for is_profiled in order}
        pairs.append((times[False], times[True]))
    return pairs


def jpeg_loader(images, samples):
    return DataLoader(images, 32, sampler=[n % len(images) for n in range(samples)], num_workers=2)


def cost_on_jpegs(images, seconds, rounds):
    """Each epoch starts its workers, and has a profile of its own."""
    rate = 1024 / min(epoch_seconds(jpeg_loader(images, 1024)) for _ in range(2))
    pairs = plain_and_profiled(jpeg_loader(images, round(rate * seconds)), rounds)
    wall, cpu = ([100 * (b[n] / a[n] - 1) for a, b in pairs] for n in (0, 1))
    errors = [statistics.stdev(costs) / rounds**0.5 for costs in (wall, cpu)]
    report(
        f"Cost on a loop bound by JPEGs, over {seconds:g} s",
        statistics.median(wall),
        at_most=2,
        unit="%",
        detail=f"±{errors[0]:.1f}; CPU time {statistics.median(cpu):.1f}% ±{errors[1]:.1f}",
    )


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
    cost_on_jpegs(images, seconds=1.5, rounds=24)
    cost_on_jpegs(images, seconds=5, rounds=16)
    pairs = plain_and_profiled(DataLoader(range(50_000), None), 5)
    report(
        "Cost on a trivial loop",
        statistics.median(b[0] - a[0] for a, b in pairs) * 20,
        at_most=20,
        unit=" µs",
    )
    with stoker.profile(quiet=True) as result:
        start, stepping = time.perf_counter(), 0.0
        for _ in jpeg_loader(images, 3 * len(images)):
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
