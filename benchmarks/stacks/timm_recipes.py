"""timm's create_dataset + create_loader (fast_collate), as in its train.py."""

import shutil
from pathlib import Path

import torch
from timm.data import create_dataset, create_loader

from benchmarks.stacks.photos import PHOTOS


def build(root, n=640):
    for p in sorted(PHOTOS.glob("*/*"), key=lambda p: p.name)[:n]:
        (d := Path(root, "train", p.parent.name)).mkdir(parents=True, exist_ok=True)
        shutil.copy(p, d)


def _make(root, **aug):
    ds = create_dataset("", root=str(root), split="train", is_training=True)
    inner = create_loader(
        ds,
        input_size=(3, 224, 224),
        batch_size=32,
        is_training=True,
        use_prefetcher=True,
        interpolation="random",
        num_workers=1,
        device=torch.device("cpu"),
        **aug,
    ).loader
    return ds, {
        "batch_size": 32,
        "shuffle": True,
        "drop_last": True,
        "collate_fn": inner.collate_fn,
        "worker_init_fn": inner.worker_init_fn,
    }


def make(root):
    """train.py's defaults."""
    return _make(root, color_jitter=0.4)


def make_randaug(root):
    return _make(root, auto_augment="rand-m9-mstd0.5-inc1", re_prob=0.25, re_mode="pixel")
