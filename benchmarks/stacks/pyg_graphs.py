"""PyG: an InMemoryDataset of molecule-sized graphs, with the collater of its own DataLoader."""

from pathlib import Path

import torch
from torch_geometric.data import Data, InMemoryDataset
from torch_geometric.loader import DataLoader


def build(root, n=16000):
    Path(root).mkdir(parents=True, exist_ok=True)
    sizes = torch.randint(10, 40, (n,), generator=torch.Generator().manual_seed(0)).tolist()
    InMemoryDataset.save(
        [
            Data(
                x=torch.randn(k, 9),
                edge_index=torch.randint(k, (2, 2 * k)),
                edge_attr=torch.randn(2 * k, 3),
                y=torch.randn(1),
            )
            for k in sizes
        ],
        f"{root}/data.pt",
    )


def make(root):
    ds = InMemoryDataset()
    ds.load(f"{root}/data.pt")
    return ds, {"batch_size": 128, "shuffle": True, "collate_fn": DataLoader(ds).collate_fn}
