"""An ordinary training loop: profiled on torch's loader, and then run on stoker's."""

import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch
from torch import nn
from torch.utils import data

from stoker import machine
from stoker.api.demo_images import write_images
from stoker.api.profile import profile
from stoker.api.result import Result
from stoker.errors import StokerError, require
from stoker.loader.dataloader import DataLoader
from stoker.loader.keys import SETTLE_SECONDS
from stoker.splits import usual_recipe

IMAGES_A_CORE, MOST_IMAGES, BATCH_SIZE, EPOCHS = 256, 2048, 32, 4


def demo(folder: str | None, deliver: Callable[[Result], None]) -> None:
    vision = require("torchvision", "vision")
    count = min(IMAGES_A_CORE * machine.own_cores(), MOST_IMAGES)
    with ExitStack() as stack:
        if folder is None:
            print(f"Writing {count} JPEGs of ImageNet's size.", flush=True)
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="stoker-demo-"))
            write_images(folder, count)
            time.sleep(SETTLE_SECONDS)
        dataset, classes = _dataset(vision, folder, count)
        workers = min(machine.own_cores(), 8)
        print(f"Training for {EPOCHS} epochs on torch's DataLoader.\n", flush=True)
        with profile(quiet=True) as result:
            slow = _train(data.DataLoader(dataset, BATCH_SIZE, True, num_workers=workers), classes)
        deliver(result)
        print("\nThe same loop, with `from stoker import DataLoader`.\n", flush=True)
        loader = DataLoader(dataset, BATCH_SIZE, True, num_workers=workers)
        loader.explain()
        fast = _train(loader, classes)
    print(f"\n{'Images a second':<18}{'first epoch':>12}{'later epochs':>14}")
    for name, speeds in (("torch", slow), ("stoker", fast)):
        print(f"  {name:<16}{speeds[0]:>12,.0f}{speeds[1]:>14,.0f}")
    print(f"  {'speed-up':<16}{fast[0] / slow[0]:>11.1f}x{fast[1] / slow[1]:>13.1f}x")


def _dataset(vision: Any, folder: str, count: int) -> tuple[Any, int]:
    try:
        images = vision.datasets.ImageFolder(folder, usual_recipe())
    except FileNotFoundError as error:
        raise StokerError(
            f"{folder} is not a folder of class folders with images: {error}"
        ) from None
    chosen = torch.randperm(len(images), generator=torch.Generator().manual_seed(0))[:count]
    return data.Subset(images, chosen.tolist()), len(images.classes)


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
