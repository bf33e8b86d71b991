"""stoker's loader against torch's best worker count, on the datasets that people write."""

import statistics
import tempfile

import torch
from torch.utils.data import TensorDataset
from torchvision.datasets import ImageFolder

import stoker
from benchmarks import workloads as w
from benchmarks.common import copied_photos, epoch_seconds, report, torchs_best, wanted
from stoker import machine
from stoker.cache import job


def compare(name, dataset, first, later, batch_size=32, workers="auto", **options):
    if not wanted(name):
        return
    same = {"batch_size": batch_size, "shuffle": True}
    torch_first, torch_later, best = torchs_best(dataset, **same)
    next(iter(stoker.DataLoader(dataset, **same, **options)))  # Loads the kernels.
    firsts, laters = [], []
    for _ in range(3):
        job.leave()  # The cache outlasts a loader.
        loader = stoker.DataLoader(
            dataset, num_workers=workers, persistent_workers=True, **same, **options
        )
        firsts.append(epoch_seconds(loader))
        laters += [epoch_seconds(loader), epoch_seconds(loader)]
    own_first, own_later, count = *map(statistics.median, (firsts, laters)), len(dataset)
    detail = f"{count / own_later:,.0f}/s against {count / torch_later:,.0f}/s ({best} workers)"
    if first != 0:
        report(f"{name}, first epoch", torch_first / own_first, at_least=first)
    report(f"{name}, later", torch_later / own_later, at_least=later, detail=detail)


def main():
    import cv2

    cv2.setNumThreads(0)
    scale = max(1, machine.own_cores() // 4)
    with copied_photos(3 * scale) as folder:
        compare(
            "ImageFolder, training, no cache", ImageFolder(folder, w.TRAIN), 0, 2.5, cache=False
        )
        compare("ImageFolder, training", ImageFolder(folder, w.TRAIN), 2, 15)
        compare("The same with 2 workers", ImageFolder(folder, w.TRAIN), None, None, workers=2)
        half = f"{len(ImageFolder(folder)) // 4}MB"  # A decoded photo has about 0.5 MB.
        compare(
            "ImageFolder, half fits the cache", ImageFolder(folder, w.TRAIN), 0, None, cache=half
        )
        compare("ImageFolder, evaluation", ImageFolder(folder, w.EVAL), 2, 20)
        compare("ImageFolder, jitter, rotation, erasing", ImageFolder(folder, w.HEAVY), 2, 4)
        compare("Own Pillow dataset", w.OwnPillow(folder), 1.4, 6)
        compare("Own OpenCV dataset", w.OwnOpenCV(folder), 0.95, 4)
        compare("Segmentation, with functional calls", w.Segmentation(folder), None, None)
        compare("Detection, with v2 and boxes", w.Detection(folder), None, None, 8)
    count = 10_000 * scale
    compare("Rows of a pandas table", w.PandasRows(count), None, None, 64)
    compare("Own 32x32 arrays", w.OwnArrays(count), 4, 5, 128)
    compare("Own 32x32 arrays, with a branch", w.OwnBranchingArrays(count), 4, 5, 128)
    with tempfile.TemporaryDirectory() as folder:
        compare("CIFAR10", w.cifar10(folder, 5 * count), 30, 50, 128)
    rows = TensorDataset(torch.randn(100_000, 100), torch.arange(100_000))
    compare("TensorDataset", rows, 15, 15)
    compare("TensorDataset with 2 workers", rows, None, None, workers=2)
    compare("Own class that indexes tensors", w.OwnTensors(100_000), 10, 10)


if __name__ == "__main__":
    main()
