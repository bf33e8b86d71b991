"""albumentations' pipelines give torch's batches exactly, with masks, boxes and keypoints."""

import os

os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"
import albucore
import albumentations as A
import cv2
import numpy as np
import pytest
import torch
from albumentations.pytorch import ToTensorV2
from same_batches import assert_as_in_torch, ran
from torch.utils import data
from toy_data import Calls

import stoker
from stoker.adapters.cv2.kernels import compiler
from stoker.fallback import Event

pytestmark = [
    pytest.mark.skipif("avx2" not in compiler.features(), reason="needs AVX2"),
    pytest.mark.filterwarnings("ignore::UserWarning:albumentations"),
]
STEPS = [
    lambda: A.RandomResizedCrop((132, 128)),
    lambda: A.Resize(130, 131),
    lambda: A.LongestMaxSize(170),
    lambda: A.SmallestMaxSize(120, interpolation=cv2.INTER_CUBIC),
    lambda: A.RandomScale(0.3),
    lambda: A.PadIfNeeded(150, 150),
    lambda: A.HorizontalFlip(),
    lambda: A.OneOf([A.RandomRotate90(), A.Transpose(), A.D4()], p=0.9),
    lambda: A.Affine(scale=(0.9, 1.1), rotate=(-20, 20), p=0.8),
    lambda: A.Affine(p=1),
    lambda: A.RGBShift(p=0.8),
    lambda: A.MultiplicativeNoise(per_channel=True),
    lambda: A.HueSaturationValue(p=0.8),
    lambda: A.ColorJitter(p=0.8),
    lambda: A.RandomBrightnessContrast(),
    lambda: A.MedianBlur((5, 7), p=1),
    lambda: A.GaussNoise(),
    lambda: A.CoarseDropout(),
]


class Photos(data.Dataset):
    def __init__(self, transform, channels=(3,), dtype=np.uint8):
        self.transform, self.channels, self.dtype = transform, channels, dtype

    def __len__(self):
        return 4

    def __getitem__(self, index):
        random = np.random.default_rng(index)
        image = random.integers(0, 256, (140 + index, 160, *self.channels), np.uint8)
        image = image if self.dtype is np.uint8 else (image / 255).astype(self.dtype)
        mask = random.integers(0, 3, image.shape[:2]).astype([np.uint8, np.float32][index % 2])
        if not self.transform.processors:
            return self.transform(image=image, mask=mask.astype(np.float32))
        marks = {"bboxes": np.array([[20, 30, 120, 110]]), "keypoints": np.array([[70, 80]])}
        return self.transform(image=image, mask=mask, labels=[1], **marks)


def counts(make, **options):
    loaders = []

    def run(kind):
        loaders.append(kind(make(), **options))
        return [list(loaders[-1]) for _ in range(2)]

    assert_as_in_torch(run)
    return ran(loaders[-1])


@pytest.mark.parametrize("seed", range(20))
def test_random_pipelines_with_masks_boxes_and_keypoints(seed):
    def make():
        steps = [STEPS[i]() for i in np.random.default_rng(seed).permutation(len(STEPS))[:5]]
        boxes, points = A.BboxParams("pascal_voc", ["labels"]), A.KeypointParams("xy")
        return Photos(A.Compose([*steps, A.Normalize(), ToTensorV2()], boxes, points, seed=seed))

    assert counts(make, batch_size=None)[Event.FUSED_CALL] >= 8


@pytest.mark.parametrize(
    ("channels", "dtype", "is_fast"),
    [
        ((), np.uint8, 1),
        ((1,), np.uint8, 1),
        ((4,), np.uint8, 1),
        ((6,), np.uint8, 0),
        ((3,), np.float32, 0),
    ],
)
@pytest.mark.parametrize("mean", [0.5, (0.1, 0.2, 0.3, 0.4, 0.5, 0.6)])
def test_normalising_other_images(channels, dtype, is_fast, mean):
    def make():
        normalize = A.Normalize(mean if dtype is np.uint8 else 0.4, 0.3)
        return Photos(A.Compose([A.CenterCrop(99, 111), normalize, ToTensorV2()]), channels, dtype)

    assert counts(make, batch_size=2)[Event.FUSED_CALL] == 8 * is_fast


def test_workers_give_torchs_batches():
    def make():
        steps = [STEPS[0](), A.RGBShift(p=1), A.Normalize(), ToTensorV2()]
        return Photos(A.Compose(steps, seed=1))

    assert counts(make, batch_size=2, num_workers=1)[Event.FUSED_CALL] >= 24


def test_explain_names_only_the_kernels_that_ran():
    loader = stoker.DataLoader(Photos(A.Compose([A.Resize(32, 32), A.Normalize()])))
    list(loader)
    text = " ".join(loader.explain().split())
    assert "has run for A.Normalize." in text and "cv2.resize" not in text


def test_an_image_of_planes_is_still_edited_in_place():
    shift = A.RGBShift(p=0)

    def sample(index):
        planes = np.full((3, 20, 30), 100, np.uint8)
        for image in (planes.transpose(1, 2, 0), np.dstack(planes)):
            image = shift(image=image)["image"]
            albucore.functions.apply_lut(image, np.array([1.0, 2.0, 3.0]), "add", True)
        return planes

    assert counts(lambda: Calls(sample, 2))[Event.FUSED_CALL] == 4


def test_noise_drawn_in_the_tensors_memory_order_is_torchs():
    class Noisy(Photos):
        def __getitem__(self, index):
            image = super().__getitem__(index)["image"]
            return image + torch.randn_like(image)

    pipeline = A.Compose([A.CenterCrop(99, 111), A.Normalize(), ToTensorV2()])
    assert counts(lambda: Noisy(pipeline), batch_size=2)[Event.FUSED_CALL] == 8
