"""Work so cheap or so odd that stoker's own costs could make it slower than torch."""

import tempfile
import time
import timeit
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch.utils import data
from torchvision import transforms
from torchvision.datasets import ImageFolder

import stoker
from benchmarks import workloads
from benchmarks.bench_engine import Made, compare, padded
from benchmarks.common import epoch_seconds, photos, report, torchs_best, wanted
from stoker.cache import job


class ScaledRows(data.Dataset):
    def __init__(self, rows):
        self.rows = rows

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        return torch.from_numpy(self.rows[index] * 0.5)


def extra_time(name, run):
    """Within 2 ms of torch, or else 0.9 times as fast."""
    if wanted(name):
        theirs, ours = (
            min(timeit.repeat(lambda kind=kind: run(kind), number=1, repeat=15))
            for kind in (data.DataLoader, stoker.DataLoader)
        )
        most = max(2, theirs * 1e3 / 0.9 - theirs * 1e3)
        detail = f"torch: {theirs * 1e3:.2f} ms"
        report(
            f"{name}, extra time", (ours - theirs) * 1e3, at_most=most, unit=" ms", detail=detail
        )


def large_photos(folder):
    (folder := folder / "class").mkdir()
    for path in sorted(photos().glob("*/*.jpg"))[:24]:
        Image.open(path).resize((6000, 4000)).save(folder / path.name, quality=90)
    time.sleep(2)  # Newer files are not cached.
    return ImageFolder(folder.parent, workloads.TRAIN)


def main():
    texts = [torch.arange(1, 20 + i * 37 % 100) for i in range(50_000)]
    tokens = Made(lambda i: {"tokens": texts[i], "y": i % 2}, len(texts))
    compare("Cheap token samples, padded", tokens, 1, batch_size=32, collate_fn=padded)
    with tempfile.TemporaryFile() as file:
        rows = np.memmap(file, np.float32, "w+", shape=(160, 14, 250, 250))
        rows[:] = 1
        compare("Scaled 3.5 MB rows of a memory map", ScaledRows(rows), 2, batch_size=4)
    image = Image.open(min(photos().glob("*/*.jpg"))).resize((3000, 3000))
    crop = transforms.RandomResizedCrop(64, (0.001, 0.002))
    crops = Made(lambda i: crops.steps(image), 200)
    crops.steps = transforms.Compose([crop, transforms.ToTensor()])
    extra_time("Small crops of one large image", lambda kind: list(kind(crops, 4)))
    parts = data.ConcatDataset([data.TensorDataset(torch.zeros(4)) for _ in range(3000)])
    extra_time("iter() on 3,000 parts", lambda kind: next(iter(kind(parts, 32, True))))
    tiny = data.TensorDataset(torch.zeros(8, 4))
    extra_time("A loader of two batches", lambda kind: list(kind(tiny, 4, True)))
    if wanted(name := "24-megapixel photos, first epoch"):
        with tempfile.TemporaryDirectory() as folder:
            dataset = large_photos(Path(folder))
            theirs, _, _ = torchs_best(dataset, [2], batch_size=4)
            job.leave()
            ours = epoch_seconds(stoker.DataLoader(dataset, 4, num_workers=2))
            report(name, theirs / ours, at_least=1)


if __name__ == "__main__":
    main()
