"""JPEGs in LMDB, in a zip, and by a CSV of paths; all with torchvision's recipe."""

import io
import os
import pickle
import shutil
import zipfile
from pathlib import Path

import lmdb
import pandas as pd
import torch
from PIL import Image
from torch.utils.data import Dataset
from torchvision import transforms as T

from benchmarks.stacks.photos import PHOTOS


def build(root, n=640):
    Path(root, "images").mkdir(parents=True, exist_ok=True)
    photos = sorted(PHOTOS.glob("*/*"), key=lambda p: p.name)[:n]
    with (
        lmdb.open(f"{root}/db", map_size=1 << 30) as env,
        env.begin(write=True) as txn,
        zipfile.ZipFile(f"{root}/a.zip", "w") as z,
    ):
        for i, p in enumerate(photos):
            txn.put(str(i).encode(), pickle.dumps((p.read_bytes(), i % 10)))
            z.write(p, f"{i}.jpg")
            shutil.copy(p, f"{root}/images/{i}.jpg")
    pd.DataFrame(
        {"image_id": [f"{i}.jpg" for i in range(n)], "label": [i % 10 for i in range(n)]}
    ).to_csv(f"{root}/train.csv", index=False)


def recipe():
    return T.Compose(
        [
            T.RandomResizedCrop(224),
            T.RandomHorizontalFlip(),
            T.ToTensor(),
            T.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
        ]
    )


class Lmdb(Dataset):
    def __init__(self, root):
        self.env = lmdb.open(
            f"{root}/db", readonly=True, lock=False, readahead=False, meminit=False
        )
        self.length, self.transform = self.env.stat()["entries"], recipe()

    def __len__(self):
        return self.length

    def __getitem__(self, i):
        with self.env.begin(write=False) as txn:
            data, label = pickle.loads(txn.get(str(i).encode()))
        return self.transform(Image.open(io.BytesIO(data)).convert("RGB")), label


class Zip(Dataset):
    """The member is opened as a file."""

    def __init__(self, root):
        self.path, self.zips, self.transform = f"{root}/a.zip", {}, recipe()
        self.names = zipfile.ZipFile(self.path).namelist()

    def __len__(self):
        return len(self.names)

    def __getitem__(self, i):
        if os.getpid() not in self.zips:
            self.zips[os.getpid()] = zipfile.ZipFile(self.path)
        with self.zips[os.getpid()].open(self.names[i]) as f:
            return self.transform(Image.open(f).convert("RGB")), i % 10


class Kaggle(Dataset):
    def __init__(self, df, folder, transform=None):
        self.df, self.folder, self.transform = df, folder, transform

    def __len__(self):
        return len(self.df)

    def __getitem__(self, idx):
        row = self.df.iloc[idx]
        image = Image.open(os.path.join(self.folder, row["image_id"])).convert("RGB")
        if self.transform:
            image = self.transform(image)
        return image, torch.tensor(row["label"], dtype=torch.long)


def make(root):
    return Lmdb(root), {"batch_size": 32, "shuffle": True}


def make_zip(root):
    return Zip(root), {"batch_size": 32, "shuffle": True}


def make_kaggle(root):
    return Kaggle(pd.read_csv(f"{root}/train.csv"), f"{root}/images", recipe()), {
        "batch_size": 32,
        "shuffle": True,
    }
