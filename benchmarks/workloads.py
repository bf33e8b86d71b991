"""Datasets as people write them."""

import pickle
import random
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from PIL import Image
from torch.utils.data import Dataset
from torchvision import datasets
from torchvision import transforms as T
from torchvision.transforms import functional as F
from torchvision.transforms import v2
from torchvision.tv_tensors import BoundingBoxes

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
NEAREST = T.InterpolationMode.NEAREST
END = [T.ToTensor(), T.Normalize(MEAN, STD)]
TRAIN = T.Compose([T.RandomResizedCrop(224), T.RandomHorizontalFlip(), *END])
EVAL = T.Compose([T.Resize(256), T.CenterCrop(224), *END])
HEAVY = T.Compose(
    [
        *TRAIN.transforms[:2],
        T.ColorJitter(0.4, 0.4, 0.4, 0.1),
        T.RandomRotation(15),
        *END,
        T.RandomErasing(),
    ]
)
SMALL = T.Compose([T.RandomCrop(32, padding=4), T.RandomHorizontalFlip(), *END])


class OwnPillow(Dataset):
    """It looks at the image, so its code has to run."""

    def __init__(self, folder):
        self.paths = sorted(Path(folder).glob("*/*.jpg"))
        self.classes = sorted({path.parent.name for path in self.paths})
        self.augment = TRAIN

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        path = self.paths[index]
        image = Image.open(path).convert("RGB")
        if min(image.size) < 32:
            raise ValueError(f"{path} is too small")
        return {"image": self.augment(image), "label": self.classes.index(path.parent.name)}


class OwnOpenCV(OwnPillow):
    def __getitem__(self, index):
        import cv2

        image = cv2.cvtColor(cv2.imread(str(self.paths[index])), cv2.COLOR_BGR2RGB)
        return torch.from_numpy(cv2.resize(image, (224, 224))).permute(2, 0, 1), index


class OwnArrays(Dataset):
    def __init__(self, count):
        self.images = np.random.default_rng(0).integers(256, size=(count, 32, 32, 3), dtype="u1")
        self.labels, self.transform = [n % 10 for n in range(count)], SMALL

    def __len__(self):
        return len(self.images)

    def __getitem__(self, index):
        return self.transform(Image.fromarray(self.images[index])), self.labels[index]


class OwnBranchingArrays(OwnArrays):
    """It looks at the image, so its code has to run."""

    def __getitem__(self, index):
        image = Image.fromarray(self.images[index])
        if image.getpixel((0, 0)) == (0, 0, 0):
            image = image.rotate(90)
        return self.transform(image), self.labels[index]


class OwnTensors(Dataset):
    def __init__(self, count):
        self.x, self.y = torch.randn(count, 100), torch.randint(10, (count,))

    def __len__(self):
        return len(self.x)

    def __getitem__(self, index):
        return self.x[index], self.y[index]


def cifar10(folder, count):
    """torchvision's own class, over made-up files in CIFAR's format."""
    rng, base = np.random.default_rng(0), Path(folder, datasets.CIFAR10.base_folder)
    base.mkdir()
    for name, _ in datasets.CIFAR10.train_list:
        pixels = rng.integers(256, size=(count // 5, 3072), dtype="u1")
        (base / name).write_bytes(pickle.dumps({"data": pixels, "labels": [1] * len(pixels)}))
    (base / "batches.meta").write_bytes(pickle.dumps({"label_names": list("abcdefghij")}))
    real, datasets.cifar.check_integrity = datasets.cifar.check_integrity, lambda *_: True
    try:
        return datasets.CIFAR10(folder, transform=SMALL)
    finally:
        datasets.cifar.check_integrity = real


class Segmentation(OwnPillow):
    """An image and its mask, kept aligned with torchvision's functions."""

    def __getitem__(self, index):
        image = F.resize(Image.open(self.paths[index]).convert("RGB"), [288, 288])
        mask = F.resize(Image.open(self.paths[index - 1]).convert("L"), [288, 288], NEAREST)
        box = T.RandomCrop.get_params(image, (256, 256))
        image, mask = F.crop(image, *box), F.crop(mask, *box)
        if random.random() < 0.5:
            image, mask = F.hflip(image), F.hflip(mask)
        return F.normalize(F.to_tensor(image), MEAN, STD), torch.from_numpy(np.array(mask)).long()


class Detection(OwnPillow):
    pipeline = v2.Compose(
        [
            v2.ToImage(),
            v2.RandomPhotometricDistort(),
            v2.RandomHorizontalFlip(),
            v2.Resize((320, 320)),
            v2.ToDtype(torch.float32, scale=True),
        ]
    )

    def __getitem__(self, index):
        image = Image.open(self.paths[index]).convert("RGB")
        boxes = BoundingBoxes([[5, 5, 90, 90]], format="XYXY", canvas_size=image.size[::-1])
        return self.pipeline(image, {"boxes": boxes, "labels": torch.tensor([1])})


class PandasRows(Dataset):
    def __init__(self, count):
        self.names = [f"x{n}" for n in range(20)]
        values = np.random.default_rng(0).random((count, 20))
        self.table = pd.DataFrame(values, columns=self.names).assign(y=1)

    def __len__(self):
        return len(self.table)

    def __getitem__(self, index):
        row = self.table.iloc[index]
        return torch.tensor(row[self.names].values, dtype=torch.float32), int(row["y"])
