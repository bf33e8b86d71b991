import numpy as np
import pytest
import torch
from PIL import Image
from torchvision.ops import box_convert

from stoker.integrity import boxes, thumbnails
from stoker.integrity.boxes import Convention

SIZE = (640, 360)


def written_in(convention):
    points = np.sort(np.random.default_rng(0).uniform(0, SIZE, (200, 2, 2)), axis=1).reshape(-1, 4)
    numbers = points / np.tile(SIZE, 2) if convention.normalised else points
    if convention.order == "yxyx":
        return points, numbers[:, [1, 0, 3, 2]]
    return points, box_convert(torch.tensor(numbers), "xyxy", convention.order).numpy()


@pytest.mark.parametrize("real", boxes.CONVENTIONS, ids=str)
def test_each_convention_is_read_and_recognised(real):
    points, numbers = written_in(real)
    np.testing.assert_allclose(boxes.corners(numbers, SIZE, real), points)
    assert boxes.other_convention(numbers, SIZE, real) is None
    if real.order in ("xyxy", "xywh"):
        stated = Convention("cxcywh", True)
        assert boxes.other_convention(numbers, SIZE, stated) == real


def test_faults():
    rows = [(1, 1, 641, 361), (5, 5, 5, 9), (600, 5, 700, 9), (np.nan, 1, 5, 5), (0, 0, 1, 0.5)]
    found = boxes.faults(rows, SIZE, Convention("xyxy"))
    assert found.empty.tolist() == [False, True, False, True, True]
    assert found.outside.tolist() == [False, False, True, False, False]


def test_boxes_and_masks_are_drawn_where_they_are():
    mask = np.zeros((8, 8), int)
    mask[4:, 4:] = 1
    rows = [(0, 0, 100, 100), (300, 0, 900, 100)]
    drawn = thumbnails.annotated(Image.new("L", (64, 64)), rows, [False, True], mask, (400, 400))
    assert drawn.getpixel((32, 16)) == thumbnails.BOX_COLOUR
    assert drawn.getpixel((127, 16)) == thumbnails.WRONG_BOX_COLOUR
    assert drawn.getpixel((100, 100)) != drawn.getpixel((20, 100)) == (0, 0, 0)
