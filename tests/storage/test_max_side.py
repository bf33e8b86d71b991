import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import tv_tensors
from toy_data import Calls

import stoker

RANDOM = np.random.default_rng(0)
PHOTO = Image.fromarray(RANDOM.integers(256, size=(60, 80, 3), dtype="u1"))
CLASSES = RANDOM.integers(3, size=(60, 80), dtype="u1")
COLOURS = Image.fromarray(np.array([[0, 0, 0], [128, 64, 128], [9, 200, 9]], "u1")[CLASSES])
GREYS = Image.fromarray(CLASSES * 100)


def shrunk(sample, folder, **options):
    return stoker.PackedDataset(stoker.pack([sample], folder, max_side=20, **options))[0]


@pytest.mark.parametrize("mask", [COLOURS, GREYS, COLOURS.convert("RGBA"), GREYS.convert("F")])
@pytest.mark.parametrize("step", [1, -1])
def test_a_mask_keeps_its_classes_and_a_photo_is_smoothed(tmp_path, mask, step):
    photo, small = shrunk((PHOTO, mask)[::step], tmp_path)[::step]
    assert small == mask.resize((20, 15), Image.NEAREST)
    assert photo == PHOTO.resize((20, 15), Image.BICUBIC)


def test_a_mask_from_a_file_keeps_its_classes(tmp_path):
    COLOURS.save(tmp_path / "a.png")
    rows = Calls(lambda _: {"mask": Image.open(tmp_path / "a.png")}, 1)
    stoker.pack(rows, tmp_path / "out", max_side=20)
    assert len(stoker.PackedDataset(tmp_path / "out")[0]["mask"].getcolors()) == 3


def test_torchvisions_boxes_and_masks_are_scaled(tmp_path):
    boxes = tv_tensors.BoundingBoxes([[8.0, 4, 40, 60]] * 2, format="XYXY", canvas_size=(60, 80))
    target = {"boxes": boxes, "labels": torch.tensor([7, 9]), "image_id": 139}
    target["masks"] = tv_tensors.Mask(CLASSES[None])
    if hasattr(tv_tensors, "KeyPoints"):
        target["points"] = tv_tensors.KeyPoints([[40.0, 20]], canvas_size=(60, 80))
    _, got = shrunk((PHOTO, target), tmp_path)
    assert got["boxes"][0].tolist() == [2, 1, 10, 15] and got["boxes"].canvas_size == (15, 20)
    assert got["labels"].tolist() == [7, 9] and type(got["masks"]) is tv_tensors.Mask
    assert np.array_equal(got["masks"][0] * 100, GREYS.resize((20, 15), Image.NEAREST))
    assert "points" not in got or got["points"].tolist() == [[10, 5]]


@pytest.mark.parametrize(
    "others",
    [
        [torch.tensor([[8.0, 4, 40, 60]])],
        [[{"bbox": [8, 4, 32, 56.5], "category_id": 3}]],
        [{"bndbox": {"xmin": "8", "ymin": "4"}}],
        ['{"x": 40, "y": 20}'],
        [{"area": 1792.0}],
        [40, 20],
        [{"target": [40, 20.5]}],
        [CLASSES > 0],
        [PHOTO.resize((40, 30))],
    ],
)
def test_what_may_be_in_pixels_is_refused(tmp_path, others):
    with pytest.raises(stoker.StokerError, match="--images-only"):
        shrunk((PHOTO, *others), tmp_path)
    assert shrunk((PHOTO, *others), tmp_path, images_only=True)[0].size == (20, 15)


def test_labels_text_and_fractions_are_kept(tmp_path):
    others = {
        "label": 7,
        "id": 99,
        "age": 31,
        "text": "2 cats, 3 dogs",
        "box": [0.1, 0.5, 0.9, 1.0],
    }
    assert shrunk((PHOTO, others), tmp_path)[1] == others
