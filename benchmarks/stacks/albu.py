"""albumentations: cv2.imread + A.Compose + ToTensorV2."""

import os
import shutil
from pathlib import Path

os.environ.setdefault("NO_ALBUMENTATIONS_UPDATE", "1")
import albumentations as A
import cv2
import numpy as np
from albumentations.pytorch import ToTensorV2
from torch.utils.data import Dataset

from benchmarks.stacks.photos import PHOTOS

cv2.setNumThreads(0)


def build(root, n=1000):
    root = Path(root)
    (root / "images").mkdir(parents=True, exist_ok=True)
    (root / "masks").mkdir(exist_ok=True)
    for i, p in enumerate(sorted(PHOTOS.glob("*/*"))[:n]):
        shutil.copy(p, root / "images" / f"{i}.jpg")
        grey = cv2.blur(cv2.imread(str(p), cv2.IMREAD_GRAYSCALE), (31, 31))
        cv2.imwrite(str(root / "masks" / f"{i}.png"), grey // 86 + 1)


class Classification(Dataset):
    def __init__(self, paths, transform):
        self.paths, self.transform = paths, transform

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, idx):
        image = cv2.imread(self.paths[idx])
        image = cv2.cvtColor(image, cv2.COLOR_BGR2RGB)
        return self.transform(image=image)["image"], idx % 2


class Segmentation(Classification):
    def __getitem__(self, idx):
        image = cv2.cvtColor(cv2.imread(self.paths[idx]), cv2.COLOR_BGR2RGB)
        mask = cv2.imread(
            self.paths[idx].replace("/images/", "/masks/")[:-3] + "png", cv2.IMREAD_UNCHANGED
        )
        mask = ((mask == 1) | (mask == 3)).astype(np.float32)
        out = self.transform(image=image, mask=mask)
        return out["image"], out["mask"]


def _paths(root):
    return sorted(map(str, Path(root, "images").glob("*.jpg")))


def make(root, seed=137):
    t = A.Compose(
        [
            A.RandomResizedCrop(size=(224, 224)),
            A.HorizontalFlip(p=0.5),
            A.ShiftScaleRotate(shift_limit=0.05, scale_limit=0.05, rotate_limit=15, p=0.5),
            A.RGBShift(15, 15, 15, p=0.5),
            A.RandomBrightnessContrast(p=0.5),
            A.Normalize(),
            ToTensorV2(),
        ],
        seed=seed,
    )
    return Classification(_paths(root), t), {"batch_size": 32, "shuffle": True}


def make_seg(root, seed=137):
    t = A.Compose(
        [
            A.Resize(512, 512),
            A.HorizontalFlip(p=0.5),
            A.ShiftScaleRotate(shift_limit=0.2, scale_limit=0.2, rotate_limit=30, p=0.5),
            A.RGBShift(25, 25, 25, p=0.5),
            A.RandomBrightnessContrast(0.3, 0.3, p=0.5),
            A.Normalize(),
            ToTensorV2(),
        ],
        seed=seed,
    )
    return Segmentation(_paths(root)[::2], t), {"batch_size": 8, "shuffle": True}
