"""A MONAI segmentation recipe, on synthetic 256x256x64 .nii.gz volumes."""

from pathlib import Path

import nibabel as nib
import numpy as np
from monai import transforms as M
from monai.data import Dataset, list_data_collate
from monai.data.utils import worker_init_fn


def build(root, n=8):
    Path(root).mkdir(parents=True, exist_ok=True)
    r, (x, y, z) = np.random.default_rng(0), np.ogrid[-1:1:256j, -1:1:256j, -1:1:64j]
    for i in range(n):
        label = ((x - 0.2) ** 2 + y**2 + z**2 < 0.08).astype(np.uint8)
        image = np.where(
            x**2 + y**2 + 0 * z < 0.8, 40 + 60 * label + r.normal(0, 25, label.shape), -1000
        ).astype(np.int16)
        for name, a in (("img", image), ("seg", label)):
            nib.save(nib.Nifti1Image(a, np.diag([-1.2, -1.2, 4.0, 1])), f"{root}/{name}{i}.nii.gz")


def _parts(root):
    k = ["image", "label"]
    files = [
        {"image": str(p), "label": str(p.with_name(p.name.replace("img", "seg")))}
        for p in sorted(Path(root).glob("img*"))
    ]
    t = M.Compose(
        [
            M.LoadImaged(k),
            M.EnsureChannelFirstd(k),
            M.ScaleIntensityRanged("image", a_min=-57, a_max=164, b_min=0.0, b_max=1.0, clip=True),
            M.CropForegroundd(k, source_key="image", allow_smaller=True),
            M.Orientationd(k, axcodes="RAS"),
            M.Spacingd(k, pixdim=(1.5, 1.5, 2.0), mode=("bilinear", "nearest")),
            M.RandCropByPosNegLabeld(
                k,
                label_key="label",
                spatial_size=(96, 96, 96),
                pos=1,
                neg=1,
                num_samples=4,
                image_key="image",
                image_threshold=0,
            ),
        ]
    )
    return (
        files,
        t.set_random_state(0),
        {
            "batch_size": 2,
            "shuffle": True,
            "collate_fn": list_data_collate,
            "worker_init_fn": worker_init_fn,
        },
    )


def make(root):
    files, t, kwargs = _parts(root)
    return Dataset(files, t), kwargs
