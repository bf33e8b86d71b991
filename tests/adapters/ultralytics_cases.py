"""ultralytics' datasets give torch's batches exactly, from the cache too."""

import time

import cv2
import numpy as np
import pytest
from same_batches import assert_as_in_torch, assert_same, outcome, ran
from torch.utils import data
from toy_data import Calls

import stoker
from stoker.cache.keys import SETTLE_SECONDS
from stoker.fallback import Event

pytest.importorskip("ultralytics")
from ultralytics.cfg import get_cfg
from ultralytics.data import augment, build, dataset

DATA = {"names": {0: "a", 1: "b"}, "nc": 2, "channels": 3, "kpt_shape": [1, 3], "flip_idx": [0]}
BOX, POLYGON = "1 0.5 0.45 0.4 0.3", "0 0.2 0.2 0.7 0.25 0.6 0.8 0.3 0.6"
LABELS = {"detect": BOX, "segment": POLYGON, "obb": POLYGON, "pose": f"{BOX} 0.5 0.5 2"}
COUNT = 12


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root, random = tmp_path_factory.mktemp("yolo"), np.random.default_rng(0)
    for task, label in LABELS.items():
        for kind in ("images", "labels"):
            (root / task / kind / "a").mkdir(parents=True)
        for number in range(COUNT):
            image = random.integers(0, 256, (*random.integers(110, 300, 2), 3), np.uint8)
            cv2.imwrite(str(root / task / "images" / "a" / f"{number}.jpg"), image)
            (root / task / "labels" / "a" / f"{number}.txt").write_text(label)
    time.sleep(SETTLE_SECONDS)
    return root


def yolo(root, task="detect", mode="train", channels=3, **settings):
    config = get_cfg(overrides={"task": task, "imgsz": 160, **settings})
    described = DATA | {"channels": channels}
    folder = str(root / task / "images")
    return build.build_yolo_dataset(config, folder, 1, described, mode, rect=mode == "val")


def counts(make, batch_size=3, tolerance=0.0):
    loaders = []

    def run(kind):
        made = make()
        loaders.append(kind(made, batch_size, True, collate_fn=getattr(made, "collate_fn", None)))
        return [list(loaders[-1]) for _ in range(2)], list(getattr(made, "buffer", ()))

    assert_as_in_torch(run, tolerance=tolerance)
    return ran(loaders[-1])


@pytest.mark.parametrize("task", LABELS)
def test_training_with_the_default_augmentation(root, task):
    tally = counts(lambda: yolo(root, task))
    assert tally[Event.CACHE_HIT] and tally[Event.FUSED_CALL] >= 2 * COUNT


@pytest.mark.parametrize(
    "settings",
    [
        {"degrees": 170.0, "shear": 20.0, "scale": 0.9, "translate": 0.9, "flipud": 0.5},
        {"perspective": 0.001, "bgr": 0.5},
        {"mixup": 0.5, "cutmix": 0.5, "mosaic": 0.5},
        {"task": "segment", "copy_paste": 0.7, "overlap_mask": False},
        {"task": "segment", "copy_paste": 0.7, "copy_paste_mode": "mixup"},
        {"channels": 1},
        {"cache": "ram"},
    ],
    ids=str,
)
def test_other_settings(root, settings):
    assert counts(lambda: yolo(root, **settings))[Event.FUSED_CALL]


def test_each_mosaic_is_painted_in_part(root):
    # At this size, and with no HSV, nothing else is replaced.
    tally = counts(lambda: yolo(root, imgsz=64, hsv_h=0.0, hsv_s=0.0, hsv_v=0.0))
    assert tally[Event.FUSED_CALL] == 2 * COUNT


def test_validation_keeps_each_images_first_size(root):
    assert counts(lambda: yolo(root, mode="val"), batch_size=1)[Event.CACHE_HIT] == COUNT


def test_classification(root):
    config = get_cfg(overrides={"task": "classify", "imgsz": 64})
    make = lambda: dataset.ClassificationDataset(root / "detect" / "images", config)  # noqa: E731
    tally = counts(make, tolerance=2 / 255)
    assert tally[Event.CACHE_HIT] == COUNT and tally[Event.FUSED_CALL]


def test_code_between_the_mosaic_and_its_warp_sees_the_whole_canvas(root, monkeypatch):
    def looking(step, labels):
        labels["total"] = int(labels["img"].sum())
        return labels

    monkeypatch.setattr(augment.CopyPaste, "__call__", looking)
    assert counts(lambda: yolo(root))[Event.CACHE_HIT]


def test_a_warp_that_was_replaced_only_while_planning_gets_a_painted_mosaic(root, monkeypatch):
    warp = augment.RandomPerspective.apply_image

    def run(kind):
        made = yolo(root, imgsz=64)
        loader = kind(made, 6, collate_fn=made.collate_fn)
        with monkeypatch.context() as patch:
            patch.setattr(augment.RandomPerspective, "apply_image", lambda *args: warp(*args))
            batches = iter(loader)
            first = next(batches)
        return [first, *batches]

    assert_as_in_torch(run)


def test_its_endless_loader_gets_the_same_report():
    dataset = Calls(lambda _: time.sleep(0.02), 8)
    with stoker.profile(quiet=True) as result:
        loader = build.InfiniteDataLoader(dataset, 2, num_workers=1, collate_fn=len)
        list(loader), list(loader)
    loader.close()
    (summary,) = result.loaders
    assert (summary.batches, summary.batch_size, summary.workers_started) == (8, 2, 1)
    assert summary.name.startswith("ultralytics_cases.py")
    assert "slow-read" in [finding.kind for finding in result.findings]


def test_the_infinite_loader_with_workers_and_a_closed_mosaic(root):
    """Last, as `stoker.enable` stays on."""
    loaders = []

    def run(_):
        made = yolo(root)
        options = {"collate_fn": made.collate_fn, "worker_init_fn": build.seed_worker}
        loaders.append(loader := build.InfiniteDataLoader(made, 3, num_workers=2, **options))
        batches = [list(loader), list(loader)]
        made.close_mosaic(get_cfg())
        loader.reset()
        return [*batches, list(loader)]

    wanted = outcome(run, data.DataLoader)
    stoker.enable()
    assert_same(outcome(run, data.DataLoader), wanted)
    assert ran(loaders[-1])[Event.FUSED_CALL]
