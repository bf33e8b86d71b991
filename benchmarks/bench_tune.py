"""The tuner's choice against a full grid's best, and its time against loadtune's."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
from torch.utils.data import DataLoader, TensorDataset

import stoker
from benchmarks.common import epoch_seconds, report, wanted
from benchmarks.planted import Made, burn, small
from stoker import machine

CORES = machine.own_cores()
VOLUME = torch.ones(1_500_000)
WORK = {
    "CPU-bound": (Made(lambda i: burn(0.002) or small(i), 400 * CORES), {}),
    "blocking": (Made(lambda i: time.sleep(0.005) or small(i), 2400), {}),
    "in-memory": (TensorDataset(torch.randn(4000, 32)), {}),
    "large samples": (Made(lambda _: VOLUME + 1, 160), {}),
    "slow start": (
        Made(lambda i: burn(0.002) or small(i), 200 * CORES),
        {"worker_init_fn": lambda _: time.sleep(0.5)},
    ),
}
WORKLOAD = """
import time, torch
from loadtune.workload import Workload
from benchmarks.bench_tune import WORK

def get_workload():
    return Workload(
        "blocking", lambda: WORK["blocking"][0], lambda: torch.nn.Linear(8, 1),
        lambda *_: time.sleep(0.002) or torch.zeros(()),
        lambda m: torch.optim.SGD(m.parameters(), 0.1), 8,
    )
"""
STEP = 0.002


class Stepping:
    def __init__(self, loader):
        self.loader = loader

    def __iter__(self):
        return (time.sleep(STEP) for _ in self.loader)


def seconds(dataset, epochs, *choices, **fixed):
    """The median epoch under each choice. They take turns, so that drift falls on all alike."""
    loaders = [DataLoader(dataset, 8, **settings, **fixed) for settings in choices]
    for loader in loaders:
        if loader.persistent_workers:
            epoch_seconds(loader)
    rounds = [[epoch_seconds(Stepping(loader)) for loader in loaders] for _ in range(epochs)]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def main():
    times = {}
    for name, (dataset, fixed) in WORK.items():
        if not wanted(name):
            continue
        start = time.perf_counter()
        chosen = stoker.tune(DataLoader(dataset, 8, **fixed), step=STEP).best
        times[name] = time.perf_counter() - start
        counts = [8, 16, 24, 32, 48] if name == "blocking" else [0, 1, CORES, CORES + 1, 2 * CORES]
        grid = [{"num_workers": n, "persistent_workers": n > 0} for n in counts]
        best = min(grid, key=lambda settings: seconds(dataset, 1, settings, **fixed))
        own, theirs = seconds(dataset, 5, chosen, best, **fixed)
        detail = f"{chosen['num_workers']} workers against {best['num_workers']}"
        report(
            f"Share of the grid's best, {name}",
            100 * theirs / own,
            at_least=95,
            unit="%",
            detail=detail,
        )
    report("The longest time to tune", max(times.values()), at_most=10, unit=" s")
    if "blocking" not in times:
        return
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "workload.py").write_text(WORKLOAD)
        command = [
            Path(sys.executable).with_name("loadtune"),
            "tune",
            "--no-plots",
            "--out",
            f"{folder}/r.md",
        ]
        start = time.perf_counter()
        subprocess.run(
            [*command, f"{folder}/workload.py"],
            check=True,
            capture_output=True,
            env=os.environ | {"PYTHONPATH": "."},
        )
        peer = time.perf_counter() - start
    report(
        "Time on blocking work, as a share of loadtune's",
        times["blocking"] / peer,
        at_most=0.5,
        detail=f"{peer:.0f} s",
    )


if __name__ == "__main__":
    main()
