"""Training a ResNet on a GPU with 2, 4 and 16 cores, and the loader alone.

stoker is compared with torch's loader, and with batched nvJPEG decoding and v2 transforms on the
device. All batches end there.
"""

import os
import subprocess
import sys
import time

import torch
import torchvision
from torch.utils.data import DataLoader
from torchvision import io
from torchvision.transforms import v2

import stoker
from benchmarks import workloads
from benchmarks.common import copied_photos, report

CORES = (2, 4, 16)
SAME = {"batch_size": 256, "shuffle": True, "drop_last": True}


def files_and_labels(samples):
    files, labels = zip(*samples, strict=True)
    return list(files), torch.tensor(labels)


class OnDevice:
    """The files are read in the training process, which costs less than to receive them."""

    def __init__(self, folder):
        self.dataset = torchvision.datasets.ImageFolder(folder, loader=io.read_file)
        self.files = DataLoader(self.dataset, collate_fn=files_and_labels, **SAME)
        self.each = v2.Compose([v2.RandomResizedCrop(224), v2.RandomHorizontalFlip()])
        scale = v2.ToDtype(torch.float32, scale=True)
        self.whole = v2.Compose([scale, v2.Normalize(workloads.MEAN, workloads.STD)])

    def __iter__(self):
        for files, labels in self.files:
            images = io.decode_jpeg(files, io.ImageReadMode.RGB, device="cuda")
            yield self.whole(torch.stack(list(map(self.each, images)))), labels


def speeds(loader, step):
    """Images a second, in the first epoch and in the second."""
    found = []
    for _ in range(2):
        start, count = time.perf_counter(), 0
        for x, y in loader:
            step(x.to("cuda", non_blocking=True), y.to("cuda", non_blocking=True))
            count += len(y)
        torch.cuda.synchronize()
        found.append(count / (time.perf_counter() - start))
    return found


def training_step():
    torch.backends.cudnn.benchmark = True
    model = torchvision.models.resnet18().to("cuda", memory_format=torch.channels_last)
    optimizer = torch.optim.SGD(model.parameters(), 0.01)

    def train(x, y):
        with torch.autocast("cuda", torch.bfloat16):
            loss = torch.nn.functional.cross_entropy(model(x), y)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    return train


def compare(name, ours, theirs, target=None):
    detail = f"{ours:,.0f}/s against {theirs:,.0f}/s"
    report(name, ours / theirs, at_least=target, detail=detail)


def with_cores(cores):
    train, workers = training_step(), {"num_workers": cores, "persistent_workers": True}
    with copied_photos(max(12, 4 * cores)) as folder:
        images = torchvision.datasets.ImageFolder(folder, workloads.TRAIN)

        def ours(**options):
            return stoker.DataLoader(images, num_workers="auto", device="cuda", **SAME, **options)

        for warm_up in (ours(cache=False), OnDevice(folder)):
            x, y = next(iter(warm_up))
            train(x, y.cuda())
        theirs = speeds(DataLoader(images, pin_memory=True, **workers, **SAME), train)
        nvjpeg = speeds(OnDevice(folder), train)[1]
        uncached, cached = speeds(ours(cache=False), train)[1], speeds(loader := ours(), train)
        compare(f"{cores} cores, first epoch, against torch", cached[0], theirs[0], 2)
        for name, speed in (("no cache", uncached), ("cached", cached[1])):
            compare(f"{cores} cores, {name}, against torch", speed, theirs[1], 2)
            compare(f"{cores} cores, {name}, against nvJPEG", speed, nvjpeg, 1)
        alone = speeds(loader, lambda x, y: None)[1]
        report(f"{cores} cores, the cached loader alone", alone, unit="/s")


def main():
    if not torch.cuda.is_available():
        sys.exit(print("Skipped: there is no GPU."))
    allowed = sorted(os.sched_getaffinity(0))
    for cores in sorted({min(count, len(allowed)) for count in CORES}):
        os.sched_setaffinity(0, allowed[:cores])
        subprocess.run([sys.executable, "-Wignore", "-m", __spec__.name, str(cores)], check=True)


if __name__ == "__main__":
    with_cores(int(sys.argv[1])) if sys.argv[1:] else main()
