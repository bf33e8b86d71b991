"""MONAI's recipes: stoker's loader against torch's, and against MONAI's own CacheDataset."""

import statistics
import tempfile
import time
from pathlib import Path

import nibabel as nib
import numpy as np
import torch
from monai import transforms as M
from monai.data import CacheDataset, Dataset, list_data_collate, worker_init_fn
from monai.data.utils import set_rnd

import stoker
from benchmarks.common import epoch_seconds, report, wanted
from stoker import machine
from stoker.cache import job
from stoker.cache.keys import SETTLE_SECONDS

KEYS, CORES = ["image", "label"], machine.own_cores()
VOLUMES = 4 * CORES
ARGUMENTS = {"batch_size": 2, "collate_fn": list_data_collate, "worker_init_fn": worker_init_fn}


def write_volumes(folder):
    """Synthetic CT scans of 256 x 256 x 64 voxels."""
    draws, (x, y, z) = np.random.default_rng(0), np.ogrid[-1:1:256j, -1:1:256j, -1:1:64j]
    label = ((x - 0.2) ** 2 + y**2 + z**2 < 0.08).astype(np.uint8)
    files = [{key: str(Path(folder, f"{key}{n}.nii.gz")) for key in KEYS} for n in range(VOLUMES)]
    for case in files:
        body = 40 + 60 * label + draws.normal(0, 25, label.shape)
        image = np.where(x**2 + y**2 < 0.8, body, -1000).astype(np.int16)
        for key, voxels in zip(KEYS, (image, label), strict=True):
            nib.save(nib.Nifti1Image(voxels, np.diag([-1.2, -1.2, 4.0, 1])), case[key])
    time.sleep(SETTLE_SECONDS)
    return files


def validation():
    return [
        M.LoadImaged(KEYS),
        M.EnsureChannelFirstd(KEYS),
        M.ScaleIntensityRanged("image", a_min=-57, a_max=164, b_min=0.0, b_max=1.0, clip=True),
        M.CropForegroundd(KEYS, source_key="image", allow_smaller=True),
        M.Orientationd(KEYS, axcodes="RAS"),
        M.Spacingd(KEYS, pixdim=(1.5, 1.5, 2.0), mode=("bilinear", "nearest")),
    ]


def crops(size=96):
    return M.RandCropByPosNegLabeld(KEYS, "label", size, num_samples=4, image_key="image")


def augmented():
    flips = [M.RandFlipd(KEYS, 0.1, axis) for axis in range(3)]
    others = M.RandRotate90d(KEYS, 0.1), M.RandShiftIntensityd("image", 0.1, prob=0.5)
    return [*validation(), crops(), *flips, *others]


def with_own_step():
    steps = validation()
    return [*steps[:2], M.Lambdad("label", lambda label: label.clamp(max=1)), *steps[2:], crops()]


#: Each with its target for later epochs.
RECIPES = {
    "Spleen": (lambda: [*validation(), crops()], 10),
    "BTCV": (augmented, 10),
    "Validation": (validation, 10),
    "A Lambda after loading": (with_own_step, None),
    "No resampling": (lambda: [*validation()[:3], crops(64)], None),
}


def seconds(kind, make_dataset, epochs):
    """To the end of the first epoch, building the dataset included, and a later epoch."""
    job.leave()
    start = time.perf_counter()
    loader = kind(make_dataset(), num_workers=CORES, persistent_workers=True, **ARGUMENTS)
    epoch_seconds(loader)
    first = time.perf_counter() - start
    return first, statistics.median(epoch_seconds(loader) for _ in range(epochs))


def is_same(dataset):
    """Cold, and then from the cache."""
    loaders = [
        kind(dataset, **ARGUMENTS) for kind in (torch.utils.data.DataLoader, stoker.DataLoader)
    ]
    batches = []
    for loader in (*loaders, loaders[1]):
        set_rnd(dataset, 0)
        batches.append(next(iter(loader)))
    return all(torch.equal(batches[0][key], batch[key]) for batch in batches[1:] for key in KEYS)


def compare(name, files, steps, target):
    def plain():
        return Dataset(files, steps())

    def cached():
        return CacheDataset(files, steps(), num_workers=CORES, progress=False)

    same = "same batches" if is_same(Dataset(files[:2], steps())) else "BATCHES DIFFER"
    ours = seconds(stoker.DataLoader, plain, 5)
    for rival, make, epochs, later in (
        ("Dataset", plain, 1, target),
        ("CacheDataset", cached, 3, 1),
    ):
        theirs = seconds(torch.utils.data.DataLoader, make, epochs)
        for number, (epoch, least) in enumerate((("first", 1), ("later", later))):
            detail = f"{ours[number]:.2f} s against {theirs[number]:.2f} s, {same}"
            ratio = theirs[number] / ours[number]
            report(f"{name}, against {rival}: {epoch}", ratio, at_least=least, detail=detail)


def main():
    with tempfile.TemporaryDirectory() as folder:
        files = write_volumes(folder)
        for name, (steps, target) in RECIPES.items():
            if wanted(name):
                compare(name, files, steps, target)


if __name__ == "__main__":
    main()
