"""CocoDetection with boxes and masks, under v2 transforms."""

import json
import random
from pathlib import Path

import torch
from PIL import Image
from torchvision import datasets, tv_tensors
from torchvision.transforms import v2

from benchmarks.stacks.photos import PHOTOS


def build(root, n=192):
    r, images, notes = random.Random(0), [], []
    Path(root, "images").mkdir(parents=True, exist_ok=True)
    for i, p in enumerate(sorted(PHOTOS.glob("*/*"))[:n]):
        Image.open(p).convert("RGB").resize((640, 480)).save(f"{root}/images/{i}.jpg", quality=95)
        images.append({"id": i, "file_name": f"{i}.jpg", "width": 640, "height": 480})
        for _ in range(7):
            x, y, w, h = (
                r.randint(0, 400),
                r.randint(0, 280),
                r.randint(30, 230),
                r.randint(30, 190),
            )
            notes.append(
                {
                    "id": len(notes),
                    "image_id": i,
                    "category_id": r.randint(1, 3),
                    "bbox": [x, y, w, h],
                    "area": w * h,
                    "iscrowd": 0,
                    "segmentation": [[x, y, x + w, y + h // 3, x + w, y + h, x + w // 3, y + h]],
                }
            )
    cats = [{"id": i, "name": str(i)} for i in (1, 2, 3)]
    Path(root, "instances.json").write_text(
        json.dumps({"images": images, "annotations": notes, "categories": cats})
    )


def collate(batch):
    return tuple(zip(*batch))


def make(root, keys=("boxes", "labels", "masks")):
    t = v2.Compose(
        [
            v2.ToImage(),
            v2.RandomPhotometricDistort(p=1),
            v2.RandomZoomOut(fill={tv_tensors.Image: (123, 117, 104), "others": 0}),
            v2.RandomIoUCrop(),
            v2.RandomHorizontalFlip(p=1),
            v2.SanitizeBoundingBoxes(),
            v2.ToDtype(torch.float32, scale=True),
        ]
    )
    ds = datasets.CocoDetection(f"{root}/images", f"{root}/instances.json", transforms=t)
    return datasets.wrap_dataset_for_transforms_v2(ds, target_keys=keys), {
        "batch_size": 2,
        "shuffle": True,
        "collate_fn": collate,
    }
