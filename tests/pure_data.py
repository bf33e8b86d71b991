"""A dataset with a `@stoker.pure` method, in a module that spawned workers can import."""

import random
import time

import numpy as np
import pandas as pd
import torch
from torch.utils import data

import stoker

COUNT = 6


def slowly(value):
    time.sleep(0.001)
    return value


class Table(data.Dataset):
    def __init__(self, offset=0):
        self.rows, self.offset = list(range(1000)), offset
        self.frame = pd.DataFrame({"weight": np.arange(9000.0)})
        self.noise, self.fetches = np.random.default_rng(0), 0

    def __len__(self):
        return COUNT

    def __getitem__(self, index):
        self.fetches += 1
        return self.load(index).add_(random.random())

    @stoker.pure
    def load(self, index):
        return torch.tensor([slowly(self.rows[index] + self.shift), self.frame.weight[index]])

    @property
    def shift(self):
        return self.offset
