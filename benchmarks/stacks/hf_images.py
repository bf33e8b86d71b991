"""Hugging Face datasets with images: with_transform, and an image processor or torchvision."""

import shutil
from pathlib import Path

import datasets
import torch
from torchvision import transforms as T
from transformers import AutoImageProcessor

from benchmarks.stacks.photos import PHOTOS

datasets.disable_progress_bars()


def build(root, n=640):
    root = Path(root)
    photos = sorted(PHOTOS.glob("*/*"), key=lambda p: p.name)[:n]
    for p in photos:
        (d := root / "folder" / "train" / p.parent.name).mkdir(parents=True, exist_ok=True)
        shutil.copy(p, d / (p.stem + ".jpg"))
    rows = {
        "image": [{"bytes": p.read_bytes(), "path": p.name} for p in photos],
        "label": [int(p.parent.name[-1]) for p in photos],
    }
    datasets.Dataset.from_dict(rows).cast_column("image", datasets.Image()).to_parquet(
        root / "train.parquet"
    )
    AutoImageProcessor.from_pretrained("google/vit-base-patch16-224").save_pretrained(
        root / "processor"
    )


def collate_fn(examples):
    return {
        "pixel_values": torch.stack([e["pixel_values"] for e in examples]),
        "labels": torch.tensor([e["label"] for e in examples]),
    }


def make(root):
    """An image folder and a ViT processor."""
    ds = datasets.load_dataset(
        "imagefolder", data_dir=f"{root}/folder", split="train", cache_dir=f"{root}/cache"
    )
    processor = AutoImageProcessor.from_pretrained(f"{root}/processor")

    def transform(batch):
        inputs = processor([x.convert("RGB") for x in batch["image"]], return_tensors="pt")
        inputs["label"] = batch["label"]
        return inputs

    return ds.with_transform(transform), {
        "batch_size": 32,
        "shuffle": True,
        "collate_fn": collate_fn,
    }


def make_torchvision(root):
    """Parquet bytes, and a Compose in a closure."""
    ds = datasets.load_dataset(
        "parquet", data_files=f"{root}/train.parquet", split="train", cache_dir=f"{root}/cache"
    )
    _train_transforms = T.Compose(
        [
            T.RandomResizedCrop(224),
            T.RandomHorizontalFlip(),
            T.ToTensor(),
            T.Normalize([0.5] * 3, [0.5] * 3),
        ]
    )

    def train_transforms(batch):
        batch["pixel_values"] = [_train_transforms(im.convert("RGB")) for im in batch["image"]]
        return batch

    ds.set_transform(train_transforms)
    return ds, {"batch_size": 32, "shuffle": True, "collate_fn": collate_fn}
