"""Training a ResNet on a GPU, and the loader alone, with batches that end on the device."""

import sys
import time

import torch
import torchvision
from torch.utils.data import DataLoader

import stoker
from benchmarks import workloads
from benchmarks.common import copied_photos, report
from stoker import machine


def speeds(loader, step):
    """Images a second, in the first epoch and in the best of two more."""
    found = []
    for _ in range(3):
        start = time.perf_counter()
        for x, y in loader:
            step(x.to("cuda", non_blocking=True), y.to("cuda", non_blocking=True))
        torch.cuda.synchronize()
        found.append(len(loader.dataset) / (time.perf_counter() - start))
    return found[0], max(found[1:])


def main():
    if not torch.cuda.is_available():
        sys.exit(print("Skipped: there is no GPU."))
    torch.backends.cudnn.benchmark = True
    model = torchvision.models.resnet18().to("cuda", memory_format=torch.channels_last)
    optimizer = torch.optim.SGD(model.parameters(), 0.01)

    def train(x, y):
        with torch.autocast("cuda", torch.bfloat16):
            loss = torch.nn.functional.cross_entropy(model(x), y)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    same = {"batch_size": 256, "shuffle": True, "drop_last": True}
    with copied_photos(64) as folder:
        images = torchvision.datasets.ImageFolder(folder, workloads.TRAIN)
        train(*next(iter(stoker.DataLoader(images, device="cuda", **same))))
        for name, step in (("The loader alone", lambda x, y: None), ("Training ResNet-18", train)):
            workers = {"num_workers": machine.own_cores(), "persistent_workers": True}
            theirs = speeds(DataLoader(images, pin_memory=True, **workers, **same), step)
            ours = speeds(
                stoker.DataLoader(images, num_workers="auto", device="cuda", **same), step
            )
            for epoch, own, other in zip(("first epoch", "later"), ours, theirs, strict=True):
                report(
                    f"{name}, {epoch}", own / other, detail=f"{own:,.0f}/s against {other:,.0f}/s"
                )


if __name__ == "__main__":
    main()
