"""The workloads of `stacks/`, with 2 workers, against torch's best of 0 and 2.

Each loader runs in a fresh fork, with persistent workers and no training step. The first epoch
includes building the loader. Kernels are compiled before, while the batches are compared.
`--no-cache` gives stoker `cache=False`, on the image workloads.
"""

import itertools
import random
import statistics
import sys
import time
from collections.abc import Mapping

import numpy as np
import torch
from torch.utils import data

from benchmarks import stacks
from benchmarks.common import forked, report, wanted
from stoker import DataLoader

#: Two levels of 255, after ImageNet's normalisation.
FLOAT_SLACK = 2.01 / 255 / 0.224


def seed():
    random.seed(0), np.random.seed(0), torch.manual_seed(0)


def leaves(value):
    if isinstance(value, torch.Tensor):
        form = type(value).__name__, value.dtype, tuple(value.shape)
        yield form, value.as_subclass(torch.Tensor).numpy().copy()
    elif isinstance(value, Mapping | list | tuple) or hasattr(value, "to_dict"):
        named = dict(enumerate(value)) if isinstance(value, list | tuple) else value
        named = named if isinstance(named, Mapping) else named.to_dict()
        yield (type(value).__name__, sorted(named)), None
        for key in sorted(named):
            yield from leaves(named[key])
    else:
        yield repr(value)[:80], None


def first_batches(make, kind, options):
    """The same two batches, three times: cold, and then from whatever was cached."""
    seed()
    dataset, arguments = make()
    loader, found = kind(dataset, **arguments, **options), []
    for _ in range(3):
        seed()
        found += [leaf for batch in itertools.islice(loader, 2) for leaf in leaves(batch)]
    return found


def difference(make, options):
    theirs = forked(first_batches, make, data.DataLoader, {})
    ours, largest = forked(first_batches, make, DataLoader, options), 0
    for (form, a), (other, b) in itertools.zip_longest(theirs, ours, fillvalue=(None, None)):
        if form != other:
            return f"DIFFERENT: {form} became {other}"
        if a is not None and a.size:
            slack = FLOAT_SLACK if a.dtype.kind == "f" else 2 if a.dtype == np.uint8 else 0
            if (gap := np.abs(a.astype(float) - b).max()) > slack:
                return f"DIFFERENT by {gap:.3g}"
            largest = max(largest, gap)
    return f"within {largest:.1g}" if largest else "equal batches"


def warmed(module, make):
    """The dataset and the loader's arguments, with lazy imports done."""
    seed()
    dataset, arguments = make()
    # Not for video: a decoder's threads don't survive the fork of a worker.
    if not isinstance(dataset, data.IterableDataset) and not module.__name__.endswith("video"):
        dataset[0]
    return dataset, arguments


def seconds(make, module, kind, workers, options):
    """The first epoch, and the median of the later ones that fit in a second."""
    dataset, arguments = warmed(module, make)
    start, times = time.perf_counter(), []
    arguments |= {"num_workers": workers, "persistent_workers": workers > 0}
    loader = kind(dataset, **arguments, **options)
    while len(times) < 2 or (sum(times[1:]) < 1 and len(times) < 6):
        for _ in loader:
            pass
        times.append(time.perf_counter() - start)
        start = time.perf_counter()
    return times[0], statistics.median(times[1:])


def compare(workload, options):
    module, make = stacks.prepared(workload)
    differs = difference(make, options)
    theirs = [forked(seconds, make, module, data.DataLoader, count, {}) for count in (0, 2)]
    ours = forked(seconds, make, module, DataLoader, 2, options)
    return *(min(times[k] for times in theirs) / ours[k] for k in (0, 1)), differs


def main():
    cached, firsts, laters = "--no-cache" not in sys.argv, [], []
    for workload in filter(wanted, stacks.ALL if cached else stacks.IMAGES):
        first, later, differs = forked(compare, workload, {} if cached else {"cache": False})
        report(f"{workload}, first epoch", first, at_least=1)
        target = stacks.ALL[workload] if cached else 1
        report(f"{workload}, later epochs", later, at_least=target, detail=differs)
        firsts.append(first), laters.append(later)
    report("Median, first epoch", statistics.median(firsts), at_least=1.3)
    report("Median, later epochs", statistics.median(laters), at_least=8 if cached else 2.3)


if __name__ == "__main__":
    main()
