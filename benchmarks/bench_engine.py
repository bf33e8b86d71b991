"""The worker engine on code that stoker knows nothing about, against torch's best setting."""

import itertools
import os
import time

import psutil
import torch
from torch.nn.utils.rnn import pad_sequence
from torch.utils import data

import stoker
from benchmarks.common import later_epoch_seconds, report, torchs_best, wanted
from stoker import machine
from stoker.loader.workers import shutdown

CORES = machine.own_cores()


class Made(data.Dataset):
    def __init__(self, make, length):
        self.make, self.length = make, length

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        os.getpid()
        return self.make(index)


def compare(name, dataset, target, workers=None, own=None, **same):
    if wanted(name):
        _, theirs, count = torchs_best(dataset, workers, epochs=3, **same)
        loader = stoker.DataLoader(dataset, persistent_workers=True, **same, **own or AUTO)
        detail = f"torch's best: {count} workers"
        report(name, theirs / later_epoch_seconds(loader), at_least=target, detail=detail)


def added_memory(make_loader):
    """The growth in proportional memory of this process and its workers, in mid-epoch."""

    def total():
        own = psutil.Process()
        return sum(p.memory_full_info().pss for p in (own, *own.children()))

    shutdown.wait_for_stopped()
    before, batches = total(), iter(make_loader())
    for _ in itertools.islice(batches, 40):
        pass
    return total() - before


def blocking(index):
    time.sleep(0.005 + index * 7 % 16 / 1000)
    return torch.full((1000,), float(index))


def uneven(index):
    time.sleep(0.02 if index // 4 % 20 == 7 else 0.001)
    return index


def padded(samples):
    tokens = pad_sequence([sample["tokens"] for sample in samples], batch_first=True)
    return {"tokens": tokens, "mask": tokens > 0, "labels": torch.tensor([s["y"] for s in samples])}


AUTO = {"num_workers": "auto"}


def main():
    volume = torch.randn(1, 128, 128, 96)
    for size in (4, 8):  # From 32 MB on, malloc takes fresh pages for each batch.
        volumes = Made(lambda i: (volume * 2, i), 240)
        compare(f"Samples of 6 MB, {size} a batch", volumes, 2, batch_size=size)
    slow, threads = Made(blocking, 3200), AUTO | {"threads": "auto"}
    compare("Reads that block 5 to 20 ms", slow, 2, [16], threads, batch_size=16)
    if wanted("Reads that block"):
        own = added_memory(lambda: stoker.DataLoader(slow, 16, **threads))
        theirs = added_memory(lambda: data.DataLoader(slow, 16, num_workers=16))
        report("Reads that block, share of torch's added memory", own / theirs, at_most=0.5)
    # With a count, batch n goes to worker n mod W, as in torch. Only "auto" is free to choose.
    compare("One batch in 20 is 20x slower", Made(uneven, 1600), 1.3, [4], batch_size=4)
    texts = [list(range(1, 20 + i * 37 % 400)) for i in range(20_000)]
    tokens = Made(lambda i: {"tokens": torch.tensor(texts[i]), "y": i % 2}, len(texts))
    compare("Token sequences, padded", tokens, 1.2, batch_size=32, collate_fn=padded)
    python = Made(lambda i: sum(n * n for n in range(40_000)), 800 * CORES)
    compare("Pure Python on all cores", python, 0.97, [CORES], batch_size=16)


if __name__ == "__main__":
    main()
