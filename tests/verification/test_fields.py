"""The comparison of two batches, with no loader."""

import threading
from collections import UserDict, namedtuple
from dataclasses import dataclass
from datetime import date

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import tv_tensors

from stoker.verification.fields import fields_of
from stoker.verification.tolerance import Tolerance

Pair = namedtuple("Pair", "x y")


@dataclass
class Batch:
    x: object


@dataclass(slots=True)
class Slotted:
    x: object


def difference(wanted, got, levels=()):
    for one, other in zip(fields_of(wanted), fields_of(got), strict=True):
        if how := Tolerance().how(one, other, levels):
            return f"{one.path} {how}"
    return None


def cyclic(n):
    batch = Batch([n])
    batch.x.append(batch)
    return batch


@pytest.mark.parametrize(
    ("make", "where"),
    [
        (lambda n: [torch.zeros(2), torch.tensor([0, n])], "batch[1] 1 of 2 values"),
        (lambda n: torch.tensor([2**60 + n]), "1 of 1 values"),
        (lambda n: torch.tensor([float("nan"), float("inf"), n]), "at [2]"),
        (lambda n: torch.tensor([1e-12 * n]), "values"),
        (lambda n: torch.tensor([1.0, float("nan") if n == 1 else 0]), "nan on torch"),
        (lambda n: torch.tensor([n], dtype=torch.bfloat16), "values"),
        (lambda n: torch.tensor([n * 1j]), "values"),
        (lambda n: (torch.eye(2) * n).to_sparse(), "batch.values()"),
        (lambda n: torch.zeros(n), "shape: (1,) on torch, (2,) on stoker"),
        (lambda n: torch.zeros(1, dtype=[None, torch.int32, torch.int64][n]), "dtype"),
        (lambda n: [None, list, tuple][n]([1]), "type"),
        (lambda n: [None, [1], [True]][n], "item types"),
        (lambda n: dict.fromkeys(["", "ab", "ba"][n]), "keys"),
        (lambda n: UserDict(ids=np.array([n])), "batch['ids']"),
        (lambda n: Pair("a", ["b", str(n)]), "batch[1] item 1: '1' on torch, '2' on stoker"),
        (lambda n: Batch(Slotted(n / 2)), "batch.x"),
        (lambda n: np.array([{"a": n}]), "batch[0]['a']"),
        (lambda n: Image.new("RGB", (2, 2), n), "4 of 12 values"),
        (lambda n: date(2000, 1, n), "batch"),
        (lambda n: {n}, "item 0"),
        (lambda n: tv_tensors.BoundingBoxes([0] * 4, format="XYXY", canvas_size=(n, 9)), "canvas"),
        (cyclic, "batch.x[0]"),
    ],
)
def test_equal_batches_agree_and_others_are_told_apart(make, where):
    assert difference(make(1), make(1)) is None
    assert where in difference(make(1), make(2))


def test_pixels_get_two_levels_only_after_approximate_work():
    image, level = torch.rand(2, 3, 8, 8), 1 / 255
    assert difference(image, image + 2 * level, (level,)) is None
    assert difference(image, image + 3 * level, (level,))
    assert difference(image, image + level)
    assert difference(image, image * (1 + 2e-7)) is None
    mask, weights = torch.zeros(2, 1, 8, 8, dtype=torch.uint8), torch.rand(2, 8)
    assert difference(mask, mask + 1, (level,)) and difference(weights, weights + level, (level,))
    assert difference(mask, mask + 2, (1.0,)) is None
    assert difference(mask.long(), mask.long() + 1, (1.0,))


def test_what_cannot_be_read_is_marked():
    assert [f.path for f in fields_of(Batch(threading.Lock())) if f.opaque] == ["batch.x"]
