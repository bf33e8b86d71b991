"""For each workload of `stacks/`: the main cause and its place, and what `--fast` gains against
what the profile predicted. Both loaders have two persistent workers and no training step.

STOKER_BENCH_ONLY picks workloads by a part of their name. STOKER_BENCH_RECORDS names a folder in
which each profile's records are kept, for `stoker report`.
"""

import importlib
import os
import statistics
import sys
import tempfile
import time
from functools import partial
from itertools import groupby
from pathlib import Path

from torch.utils.data import DataLoader

import stoker
from benchmarks.common import DATA, epoch_seconds, report, wanted
from stoker.record import hooks
from stoker.record.options import RecordOptions
from stoker.record.recorder import Recorder

sys.path.insert(0, os.environ.get("STOKER_BENCH_STACKS", str(DATA.parent / "stacks")))
compare = importlib.import_module("compare")

#: Later epochs are timed until they have taken this long, or there are this many.
SECONDS, EPOCHS = 0.8, 5


def later_epoch(make):
    compare.seed()
    dataset, arguments = make()
    loader = DataLoader(dataset, num_workers=2, persistent_workers=True, **arguments)
    epoch_seconds(loader)
    times = [epoch_seconds(loader)]
    while sum(times) < SECONDS and len(times) < EPOCHS:
        times.append(epoch_seconds(loader))
    return statistics.median(times)


def profiled(make, folder):
    hooks.push(recorder := Recorder(RecordOptions(folder=folder)))
    seconds = later_epoch(make)
    recorder.close()
    return seconds


def fast(make):
    stoker.enable()
    return later_epoch(make)


def one(spec, module, root):
    """The predicted gain and the measured one."""
    variant = spec.partition(":")[2]
    make = partial(getattr(module, f"make_{variant}" if variant else "make"), str(root))
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(os.environ.get("STOKER_BENCH_RECORDS", scratch), spec.replace(":", "-"))
        folder.mkdir(parents=True, exist_ok=True)
        slow = compare.forked(profiled, make, str(folder))
        result = stoker.load(folder)
    quick, predicted = compare.forked(fast, make), result.loaders[0].fast.speedup
    cause = next((f"{f.kind} at {f.where}" for f in result.findings), "no finding")
    print(
        f"{spec:<23}predicted {predicted:5.1f}x, measured {slow / quick:5.1f}x "
        f"({slow:.3f} s to {quick:.3f} s)  {cause}",
        flush=True,
    )
    return predicted, slow / quick


def of_module(name, specs):
    """In a process of its own, which imports the workload's libraries once."""
    module, root = importlib.import_module(name), compare.DATA / name
    if not (root / "built").exists():
        compare.forked(module.build, str(root))
        (root / "built").touch()
        time.sleep(2)  # Newer files are not cached.
    with open(os.dup(1), "w") as sys.stdout:  # `forked` hides what is printed.
        return [one(spec, module, root) for spec in specs]


def main():
    groups = groupby(filter(wanted, compare.ALL), lambda spec: spec.partition(":")[0])
    pairs = [pair for name, specs in groups for pair in compare.forked(of_module, name, [*specs])]
    close = sum(abs(predicted / measured - 1) <= 1 / 3 for predicted, measured in pairs)
    target = round(20 / 26 * len(pairs))
    report("Predictions within a third", close, at_least=target, unit="", detail=f"of {len(pairs)}")


if __name__ == "__main__":
    main()
