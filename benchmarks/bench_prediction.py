"""For each workload of `stacks/`: the main cause and its place, and what `--fast` gains against
what the profile predicted. Both loaders have two persistent workers and no training step.

STOKER_BENCH_ONLY picks workloads by a part of their name. STOKER_BENCH_RECORDS names a folder in
which each profile's records are kept, for `stoker report`.
"""

import os
import statistics
import sys
import tempfile
from itertools import groupby
from pathlib import Path

from torch.utils.data import DataLoader

import stoker
from benchmarks import stacks
from benchmarks.bench_stacks import seed
from benchmarks.common import epoch_seconds, forked, report, wanted
from stoker.record import hooks
from stoker.record.options import RecordOptions
from stoker.record.recorder import Recorder

#: Later epochs are timed until they have taken this long, or there are this many.
SECONDS, EPOCHS = 0.8, 5


def later_epoch(make):
    seed()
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


def one(spec, make):
    """The predicted gain and the measured one."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(os.environ.get("STOKER_BENCH_RECORDS", scratch), spec.replace(":", "-"))
        folder.mkdir(parents=True, exist_ok=True)
        slow = forked(profiled, make, str(folder))
        result = stoker.load(folder)
    quick, predicted = forked(fast, make), result.loaders[0].fast.speedup
    cause = next((f"{f.kind} at {f.where}" for f in result.findings), "no finding")
    print(
        f"{spec:<23}predicted {predicted:5.1f}x, measured {slow / quick:5.1f}x "
        f"({slow:.3f} s to {quick:.3f} s)  {cause}",
        flush=True,
    )
    return predicted, slow / quick


def of_module(specs):
    """In a process of its own, which imports the workloads' libraries once."""
    makers = [stacks.prepared(spec)[1] for spec in specs]
    with open(os.dup(1), "w") as sys.stdout:  # `forked` hides what is printed.
        return list(map(one, specs, makers))


def main():
    groups = groupby(filter(wanted, stacks.ALL), lambda spec: spec.partition(":")[0])
    pairs = [pair for _, specs in groups for pair in forked(of_module, [*specs])]
    close = sum(abs(predicted / measured - 1) <= 1 / 3 for predicted, measured in pairs)
    target = round(20 / 26 * len(pairs))
    report("Predictions within a third", close, at_least=target, unit="", detail=f"of {len(pairs)}")


if __name__ == "__main__":
    main()
