"""stoker's loader against DALI on the CPU and turboloader, in samples a second."""

import statistics
import tarfile
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
import turboloader
from nvidia.dali import fn, pipeline_def, types
from torch.utils.data import TensorDataset
from torchvision.datasets import ImageFolder

import stoker
from benchmarks import workloads as w
from benchmarks.common import copied_photos, epoch_seconds, report
from stoker import machine

CORES = machine.own_cores()
SCALED = {"mean": [255 * m for m in w.MEAN], "std": [255 * s for s in w.STD], "dtype": types.FLOAT}


class Dali:
    def __init__(self, define, count, batch_size):
        self.pipeline = pipeline_def(define)(
            batch_size=batch_size, num_threads=CORES, device_id=None
        )
        self.pipeline.build()
        self.batches = count // batch_size

    def __iter__(self):
        return (self.pipeline.run() for _ in range(self.batches))


def compare(name, dataset, batch_size, peer, target, **options):
    """They take turns, so that both meet the same noise."""
    own = stoker.DataLoader(dataset, batch_size, True, num_workers="auto", **options)
    pairs = []
    for _ in range(6):
        pairs.append((epoch_seconds(own), epoch_seconds(peer)))
        time.sleep(0.2)
    ours, theirs = (len(dataset) / statistics.median(side[1:]) for side in zip(*pairs, strict=True))
    report(name, ours / theirs, at_least=target, detail=f"{ours:,.0f}/s against {theirs:,.0f}/s")


def main():
    with copied_photos(4 * max(1, CORES // 4)) as folder, tempfile.TemporaryDirectory() as scratch:
        images = ImageFolder(folder, w.TRAIN)

        def training():
            files, labels = fn.readers.file(file_root=str(folder), random_shuffle=True)
            crops = fn.decoders.image_random_crop(files, random_area=[0.08, 1], num_attempts=10)
            small = fn.resize(
                crops, size=[224, 224], interp_type=types.INTERP_LINEAR, antialias=True
            )
            return fn.crop_mirror_normalize(small, mirror=fn.random.coin_flip(), **SCALED), labels

        compare(
            "No cache, against DALI", images, 32, Dali(training, len(images), 32), 2, cache=False
        )
        archive, table = Path(scratch, "a.tar"), Path(scratch, "a.tbl")
        with tarfile.open(archive, "w") as tar:
            for number, (path, _) in enumerate(images.samples):
                tar.add(path, f"{number:06}.jpg")
        turboloader.preprocess_to_tbl(str(archive), str(table), 256, num_workers=CORES)
        peer = turboloader.TblRawImageLoader(
            str(table), 32, image_size=224, train_aug=True, hflip_prob=0.5
        )
        compare("Cached, against turboloader on 256 px copies", images, 32, peer, 2)
        cifar = w.cifar10(scratch, 50_000)
        pixels, rng = np.ascontiguousarray(cifar.data), np.random.default_rng(0)

        def small():
            batch = fn.external_source(
                lambda: pixels[rng.integers(len(pixels), size=128)], layout="HWC"
            )
            shift = fn.cast(fn.random.uniform(range=[-4.49, 4.49], shape=[2]), dtype=types.INT32)
            crop = fn.slice(
                batch, start=shift, shape=[32, 32], axes=[0, 1], out_of_bounds_policy="pad"
            )
            return fn.crop_mirror_normalize(crop, mirror=fn.random.coin_flip(), **SCALED)

        compare("CIFAR10, against DALI", cifar, 128, Dali(small, len(cifar), 128), 4)
    rows = torch.randn(200_000, 100), torch.arange(200_000)
    peer = turboloader.ArrayDataLoader(
        *(part.numpy() for part in rows), batch_size=32, shuffle=True
    )
    compare("TensorDataset, against turboloader", TensorDataset(*rows), 32, peer, None)


if __name__ == "__main__":
    main()
