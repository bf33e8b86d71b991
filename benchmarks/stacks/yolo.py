"""ultralytics' training dataset with its default augmentation (mosaic), at 640 px."""

import os
import random
import tempfile
from pathlib import Path

os.environ.setdefault("YOLO_OFFLINE", "true")
os.environ.setdefault("YOLO_CONFIG_DIR", tempfile.gettempdir())
import cv2
from ultralytics.cfg import get_cfg
from ultralytics.data.build import build_yolo_dataset, seed_worker

from benchmarks.stacks.photos import PHOTOS


def build(root, n=256):
    r = random.Random(0)
    for kind in ("images", "labels"):
        Path(root, kind, "train").mkdir(parents=True, exist_ok=True)
    for i, p in enumerate(sorted(PHOTOS.glob("*/*"))[:n]):
        cv2.imwrite(
            f"{root}/images/train/{i}.jpg", cv2.resize(cv2.imread(str(p)), (640, 480))
        )  # COCO's size
        Path(root, "labels", "train", f"{i}.txt").write_text(
            "".join(
                f"{r.randrange(3)} {r.uniform(0.25, 0.75)} {r.uniform(0.25, 0.75)} "
                f"{r.uniform(0.05, 0.4)} {r.uniform(0.05, 0.4)}\n"
                for _ in range(7)
            )
        )
    Path(root, "data.yaml").write_text(
        f"path: {root}\ntrain: images/train\nval: images/train\nnames: [a, b, c]\n"
    )


def make(root):
    data = {"names": {0: "a", 1: "b", 2: "c"}, "nc": 3, "channels": 3}
    ds = build_yolo_dataset(get_cfg(), f"{root}/images/train", 16, data, mode="train")
    return ds, {
        "batch_size": 16,
        "shuffle": True,
        "collate_fn": ds.collate_fn,
        "worker_init_fn": seed_worker,
    }
