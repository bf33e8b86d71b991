"""1,000 epochs, with workers killed at random and loops left early."""

import multiprocessing
import os
import random
import signal
import warnings

import psutil
import torch

import stoker
from benchmarks.bench_engine import Made
from benchmarks.common import report
from stoker import machine

EPOCHS, SETTLED, SAMPLES = 1000, 500, 96


def usage():
    own = psutil.Process()
    return own.memory_full_info().uss / 1e6, own.num_fds(), machine.memory().shared / 1e6


def main():
    warnings.simplefilter("ignore")
    rng, wrong, kills = random.Random(0), 0, 0
    dataset = Made(lambda index: torch.full((20_000,), float(index)), SAMPLES)
    loaders = [
        stoker.DataLoader(dataset, 4, True, num_workers=2, persistent_workers=p) for p in (0, 1)
    ]
    for epoch in range(EPOCHS):
        seen, leave_at, kill_at = [], rng.randrange(100), rng.randrange(48)
        for number, batch in enumerate(loaders[epoch % 2]):
            seen += batch[:, -1].tolist()
            if number == kill_at:
                os.kill(rng.choice(multiprocessing.active_children()).pid, signal.SIGKILL)
                kills += 1
            if number == leave_at:
                break
        else:
            wrong += len(seen) != SAMPLES
        wrong += len(set(seen)) != len(seen)
        if epoch == SETTLED - 1:
            before = usage()
    report(
        "Epochs that lost or repeated a sample", wrong, at_most=0, unit="", detail=f"{kills} kills"
    )
    limits = (("memory", " MB", 10), ("descriptors", "", 6), ("shared memory", " MB", 20))
    for (name, unit, limit), then, now in zip(limits, before, usage(), strict=True):
        report(f"Growth in {name} after epoch {SETTLED}", now - then, at_most=limit, unit=unit)


if __name__ == "__main__":
    main()
