"""Datasets for the loader's tests.

They live in a module so that spawned workers can import them.
"""

import os
import random
import signal
import time
from collections import OrderedDict, namedtuple
from pathlib import Path

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset, IterableDataset, get_worker_info

Pair = namedtuple("Pair", "left right")

SHAPES = {
    "int": lambda i: i,
    "float": lambda i: i / 3,
    "tuple": lambda i: (torch.full((3,), float(i)), i, f"name{i}"),
    "named": lambda i: Pair(np.full((2, 2), i, np.int16), np.float32(i)),
    "dict": lambda i: OrderedDict(x=[torch.tensor(i), {"deep": True}], raw=b"ab"),
    "large": lambda i: (torch.full((3, 128, 128), float(i)), np.full((200, 100), i / 7)),
    "strided": lambda i: torch.arange(40_000.0 + 0 * i).view(200, 200).t() + i,
    "half": lambda i: torch.full((9000,), i, dtype=torch.bfloat16),
}


class Shaped(Dataset):
    def __init__(self, shape, length):
        self.shape, self.length = shape, length

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        return SHAPES[self.shape](int(index))


class Calls(Dataset):
    """Gives `function(index)`."""

    def __init__(self, function, length=16):
        self.function, self.length = function, length

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        os.getpid()  # Makes it unknown code.
        return self.function(index)


class Noisy(Dataset):
    def __init__(self, length=24):
        self.length, self.rng = length, np.random.default_rng(0)

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        draws = [torch.rand(()).item(), np.random.rand(), random.random(), self.rng.random()]
        return index, torch.tensor(draws)


class Stream(IterableDataset):
    def __init__(self, length, split=True):
        self.length, self.split = length, split

    def __iter__(self):
        info = get_worker_info() if self.split else None
        return iter(range(info.id, self.length, info.num_workers) if info else range(self.length))


class StatefulStream(Stream):
    at = 0

    def __iter__(self):
        for value in list(super().__iter__())[self.at :]:
            self.at += 1
            yield value
        self.at = 0

    def state_dict(self):
        return {"at": self.at}

    def load_state_dict(self, state):
        self.at = state["at"]


def die_once(marker, at):
    def fetch(index):
        if index == at and not Path(marker).exists():
            Path(marker).touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return index

    return fetch


def slowly(seconds):
    return lambda index: time.sleep(seconds) or index


def flat(batches):
    return [value for batch in batches for value in batch.tolist()]


class Made(Dataset):
    """Gives `get(self, index)`, and holds the keywords. It is known code if `get` is."""

    def __init__(self, get, length, **held):
        self.get, self.length = get, length
        vars(self).update(held)

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        return self.get(self, index)


class Repeated:
    def __init__(self, sampler):
        self.sampler = sampler

    def __iter__(self):
        while True:
            yield from self.sampler


class InfiniteLoader(DataLoader):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        object.__setattr__(self, "batch_sampler", Repeated(self.batch_sampler))
        self.iterator = super().__iter__()

    def __len__(self):
        return len(self.batch_sampler.sampler)

    def __iter__(self):
        for _ in range(len(self)):
            yield next(self.iterator)
