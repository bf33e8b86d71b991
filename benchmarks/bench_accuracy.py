"""A small network trained on the photos with each loader, over several seeds."""

import statistics
import time

import torch
from torch import nn
from torch.utils.data import DataLoader, Subset
from torchvision import transforms as T
from torchvision.datasets import ImageFolder

import stoker
from benchmarks.common import photos, report
from benchmarks.workloads import END

SEEDS, EPOCHS = 5, 12
TRAIN = T.Compose(
    [T.RandomResizedCrop(32, (0.3, 1)), T.RandomHorizontalFlip(), T.ColorJitter(0.2, 0.2), *END]
)
EVAL = T.Compose([T.Resize(36), T.CenterCrop(32), *END])


def block(inputs, outputs):
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, 2, 1), nn.BatchNorm2d(outputs), nn.ReLU())


def train(kind, seed):
    torch.manual_seed(seed)
    images, start = ImageFolder(photos(), TRAIN), time.perf_counter()
    order = torch.randperm(len(images)).tolist()
    loader = kind(Subset(images, order[80:]), 20, True, num_workers=2, persistent_workers=True)
    layers = [block(3, 16), block(16, 32), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, 5)]
    model = nn.Sequential(*layers)
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(EPOCHS):
        for x, y in loader:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(x), y).backward()
            optimizer.step()
    ((x, y),) = kind(Subset(ImageFolder(photos(), EVAL), order[:80]), 80)
    return 100 * (model.eval()(x).argmax(1) == y).float().mean().item(), time.perf_counter() - start


def main():
    torch.set_num_threads(1)
    for name, kind in (("torch", DataLoader), ("stoker", stoker.DataLoader)):
        scores, seconds = zip(*(train(kind, seed) for seed in range(SEEDS)), strict=True)
        error, each = statistics.stdev(scores) / SEEDS**0.5, statistics.median(seconds)
        report(
            f"Accuracy on {name}'s loader",
            statistics.fmean(scores),
            unit="%",
            detail=f"±{error:.1f}, {each:.1f} s a run",
        )


if __name__ == "__main__":
    main()
