"""nanoGPT-style token windows from np.memmap."""

from pathlib import Path

import numpy as np
import torch
from torch.utils.data import Dataset


def build(root):
    Path(root).mkdir(parents=True, exist_ok=True)
    np.random.default_rng(0).integers(0, 50257, 40_000_000, dtype=np.uint16).tofile(
        f"{root}/train.bin"
    )


class Tokens(Dataset):
    def __init__(self, path, block_size=1024):
        self.data, self.block_size = np.memmap(path, dtype=np.uint16, mode="r"), block_size

    def __len__(self):
        return (len(self.data) - 1) // self.block_size

    def __getitem__(self, idx):
        i = idx * self.block_size
        x = torch.from_numpy(self.data[i : i + self.block_size].astype(np.int64))
        y = torch.from_numpy(self.data[i + 1 : i + 1 + self.block_size].astype(np.int64))
        return x, y


def make(root):
    return Tokens(f"{root}/train.bin"), {"batch_size": 32, "shuffle": True}
