"""ultralytics' mosaic at 640 px: stoker's loader against torch's, with and without cache="ram"."""

import importlib.util
import os
import random
import sys
import tempfile
import time
from pathlib import Path

import cv2
import torch

import stoker
from benchmarks.common import later_epoch_seconds, photos, report, torchs_best
from stoker import machine
from stoker.cache.keys import SETTLE_SECONDS

IMAGES, BATCH_SIZE, BOXES = 256, 16, 7
DATA = {"names": {0: "a", 1: "b", 2: "c"}, "nc": 3, "channels": 3}


def write_data(root):
    """Photos of COCO's usual size, with random boxes."""
    draw, sources = random.Random(0), sorted(photos().glob("*/*.jpg"))
    for kind in ("images", "labels"):
        (root / kind).mkdir()
    for number in range(IMAGES):
        image = cv2.resize(cv2.imread(str(sources[number % len(sources)])), (640, 480))
        cv2.imwrite(str(root / "images" / f"{number}.jpg"), image)
        boxes = [
            [
                draw.randrange(3),
                *(draw.uniform(*span) for span in [(0.25, 0.75)] * 2 + [(0.05, 0.4)] * 2),
            ]
            for _ in range(BOXES)
        ]
        lines = (" ".join(map(str, box)) for box in boxes)
        (root / "labels" / f"{number}.txt").write_text("\n".join(lines))
    time.sleep(SETTLE_SECONDS)


def workload(root, cache=False):
    """The dataset, and its loader's arguments."""
    from ultralytics.cfg import get_cfg
    from ultralytics.data.build import build_yolo_dataset, seed_worker

    config = get_cfg(overrides={"cache": cache})
    dataset = build_yolo_dataset(config, str(root / "images"), BATCH_SIZE, DATA)
    functions = {"collate_fn": dataset.collate_fn, "worker_init_fn": seed_worker}
    return dataset, {"batch_size": BATCH_SIZE, "shuffle": True, **functions}


def first_batch(kind, root):
    dataset, arguments = workload(root)
    torch.manual_seed(0)
    return next(iter(kind(dataset, num_workers=1, **arguments)))


def main(root):
    write_data(root)
    ours, theirs = (
        first_batch(kind, root) for kind in (stoker.DataLoader, torch.utils.data.DataLoader)
    )
    is_equal = all(torch.equal(ours[key], theirs[key]) for key in ("img", "bboxes", "cls"))
    cores = machine.own_cores()
    dataset, arguments = workload(root)
    loader = stoker.DataLoader(dataset, num_workers=cores, persistent_workers=True, **arguments)
    seconds = later_epoch_seconds(loader, 5)
    for name, cache, target in (("torch", False, 2.5), ('torch with cache="ram"', "ram", 1.0)):
        dataset, arguments = workload(root, cache)
        _, later, _ = torchs_best(dataset, [cores], epochs=3, **arguments)
        detail = f"{IMAGES / seconds:,.0f}/s against {IMAGES / later:,.0f}/s, "
        detail += "equal batches" if is_equal else "BATCHES DIFFER"
        report(
            f"mosaic, later epochs, against {name}", later / seconds, at_least=target, detail=detail
        )


if __name__ == "__main__":
    if not importlib.util.find_spec("ultralytics"):
        print("Skipped, as ultralytics is not installed.")
        sys.exit()
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(YOLO_OFFLINE="true", YOLO_VERBOSE="false", YOLO_CONFIG_DIR=folder)
        main(Path(folder))
