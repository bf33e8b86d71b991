"""An ordinary training loop: profiled on torch's loader, and then run on stoker's."""

import math
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.utils import data

from stoker import machine
from stoker.api.demo_images import write_images
from stoker.api.profile import profile
from stoker.api.run_result import RunResult
from stoker.cache.keys import SETTLE_SECONDS
from stoker.errors import StokerError, require
from stoker.loader.dataloader import DataLoader
from stoker.splits import class_folders, usual_recipe

IMAGES_A_CORE, MOST_IMAGES, BATCH_SIZE, EPOCHS = 256, 2048, 32, 4
#: Of files that are larger than this on average, fewer are used.
BYTES_AN_IMAGE = 250_000


def demo(folder: str | None, report: Callable[[RunResult], None]) -> None:
    require("torchvision", "vision")
    count = min(IMAGES_A_CORE * machine.own_cores(), MOST_IMAGES)
    with ExitStack() as stack:
        if folder is None:
            print(f"Writing {count} JPEGs of ImageNet's size.", flush=True)
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="stoker-demo-"))
            write_images(folder, count)
            time.sleep(SETTLE_SECONDS)
        dataset = _dataset(Path(folder), count)
        classes = len(dataset.classes)
        workers = min(machine.own_cores(), 8)
        print(
            f"Training for {EPOCHS} epochs of {len(dataset):,} images on torch's DataLoader.\n",
            flush=True,
        )
        with profile(quiet=True) as result:
            slow = _train(data.DataLoader(dataset, BATCH_SIZE, True, num_workers=workers), classes)
        report(result)
        print("\nThe same loop, with `from stoker import DataLoader`.\n", flush=True)
        loader = DataLoader(dataset, BATCH_SIZE, True, num_workers=workers)
        loader.explain()
        fast = _train(loader, classes)
    print(f"\n{'Images a second':<18}{'first epoch':>12}{'later epochs':>14}")
    for name, speeds in (("torch", slow), ("stoker", fast)):
        print(f"  {name:<16}{speeds[0]:>12,.0f}{speeds[1]:>14,.0f}")
    print(f"  {'speed-up':<16}{fast[0] / slow[0]:>11.1f}x{fast[1] / slow[1]:>13.1f}x")


def _dataset(folder: Path, count: int) -> Any:
    """An ImageFolder of a few images from each class, found without listing all the others."""
    datasets = require("torchvision.datasets", "vision")
    classes = class_folders(folder)[:count] if folder.is_dir() else []
    each, suffixes = math.ceil(2 * count / (len(classes) or 1)), datasets.folder.IMG_EXTENSIONS
    found = [list(islice(_images(folder / name, suffixes), each)) for name in classes]
    samples: list[tuple[str, int]] = []
    room = count * BYTES_AN_IMAGE
    for row in zip_longest(*found):
        for label, path in enumerate(row):
            if path and len(samples) < count and (room > 0 or len(samples) < BATCH_SIZE):
                samples.append((path, label))
                room -= os.path.getsize(path)
    if not samples:
        raise StokerError(f"{folder} is not a folder of class folders with images")
    # Set on the instance, so that the result is a plain ImageFolder, which the loader knows.
    images = datasets.ImageFolder.__new__(datasets.ImageFolder)
    images.find_classes = lambda _: (classes, {name: n for n, name in enumerate(classes)})
    images.make_dataset = lambda *_, **__: samples
    images.__init__(str(folder), usual_recipe())
    del images.find_classes, images.make_dataset
    return images


def _images(folder: Path, suffixes: tuple[str, ...]) -> Iterator[str]:
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_dir():
                yield from _images(Path(entry), suffixes)
            elif entry.name.lower().endswith(suffixes):
                yield entry.path


def _train(loader: Any, classes: int) -> tuple[float, float]:
    """Images a second, in the first epoch and after it.

    The model is tiny, as a GPU's step is short.
    """
    model = nn.Sequential(
        nn.Conv2d(3, 8, 4, 4), nn.ReLU(), nn.Flatten(), nn.Linear(8 * 49, classes)
    )
    optimizer, seconds = torch.optim.SGD(model.parameters(), lr=0.01), []
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    for _ in range(EPOCHS):
        start = time.perf_counter()
        for images, labels in loader:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images[..., ::8, ::8]), labels).backward()
            optimizer.step()
        seconds.append(time.perf_counter() - start)
    torch.set_num_threads(threads)
    return len(loader.dataset) / seconds[0], len(loader.dataset) * (EPOCHS - 1) / sum(seconds[1:])
