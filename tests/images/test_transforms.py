"""Each fused transform against torchvision, from the same seed: same draws, same pixels."""

import numpy as np
import pytest
import torch
from PIL import Image
from same_batches import assert_same
from torchvision import transforms as v1
from torchvision.transforms import InterpolationMode as Mode
from torchvision.transforms import v2

from stoker.loader.draws import completed
from stoker.loader.images.readers import array_reader
from stoker.loader.plan import NotKnown, Resources

#: By name: how to make it, and the levels of 255 by which it may differ.
ON_PILLOW = {
    "resize": (lambda t: t.Resize(24), 0),
    "resize up": (lambda t: t.Resize((70, 91), Mode.BICUBIC), 0),
    "resize tall": (lambda t: t.Resize((9, 50), Mode.LANCZOS), 0),
    "resize nearest": (lambda t: t.Resize((31, 77), Mode.NEAREST), 0),
    "resized crop": (lambda t: t.RandomResizedCrop(33), 0),
    "centre crop": (lambda t: t.CenterCrop((20, 70)), 0),
    "pad and crop": (lambda t: t.RandomCrop(40, padding=(1, 2, 3, 4), fill=7), 0),
    "reflect": (lambda t: t.RandomCrop(40, padding=4, padding_mode="reflect"), 0),
    "pad if needed": (lambda t: t.RandomCrop(64, pad_if_needed=True), 0),
    "pad": (lambda t: t.Pad(5, padding_mode="symmetric"), 0),
    "flips": (lambda t: t.Compose([t.RandomHorizontalFlip(), t.RandomVerticalFlip()]), 0),
    "jitter": (lambda t: t.ColorJitter(0.6, 0.6, 0.6, 0.2), 0),
    "some jitter": (lambda t: t.RandomApply([t.ColorJitter(contrast=0.5, hue=0.5)]), 0),
    "grey": (lambda t: t.Compose([t.Grayscale(), t.Resize(20)]), 0),
    "grey in three": (lambda t: t.Grayscale(3), 0),
    "some grey": (lambda t: t.RandomGrayscale(0.5), 0),
    "blur": (lambda t: t.GaussianBlur((5, 23)), 1),
    "rotation": (lambda t: t.RandomRotation(180, fill=9), 0),
    "right angle": (lambda t: t.RandomRotation((90, 90)), 0),
    "bilinear rotation": (lambda t: t.RandomRotation(30, Mode.BILINEAR, center=(3, 9)), 1),
    "affine": (lambda t: t.RandomAffine(20, (0.1, 0.3), (0.7, 1.4), (-9, 9, -5, 5)), 0),
    "scaling": (lambda t: t.RandomAffine(0, (0.1, 0.1), (0.5, 2)), 0),
    "bicubic affine": (lambda t: t.RandomAffine(20, shear=8, interpolation=Mode.BICUBIC), 1),
    "levels": (
        lambda t: t.Compose(
            [t.RandomSolarize(100), t.RandomPosterize(3), t.RandomInvert(), t.RandomEqualize()]
        ),
        0,
    ),
    "sharpness": (lambda t: t.Compose([t.RandomAdjustSharpness(2), t.RandomAutocontrast()]), 0),
    "rand augment": (lambda t: t.RandAugment(3, 20), 0),
    "trivial augment": (lambda t: t.TrivialAugmentWide(fill=50), 0),
    "auto augment": (lambda t: t.AutoAugment(), 0),
}
ON_TENSORS = {
    "resized crop": (lambda t: t.RandomResizedCrop(33), 2),
    "pad and crop": (lambda t: t.RandomCrop(40, padding=4), 0),
    "blends": (lambda t: t.ColorJitter(0.4, 0.4, 0.4), 2),
    "hue": (lambda t: t.ColorJitter(hue=0.5), 1),
    "grey": (lambda t: t.RandomGrayscale(0.5), 1),
    "blur": (lambda t: t.GaussianBlur(7), 1),
}


def pictures(channels, count=96):
    rng = np.random.default_rng(0)
    coarse = rng.integers(20, 236, (count, 9, 19, 3)).repeat(5, 1).repeat(3, 2)
    images = (coarse + rng.integers(-20, 20, coarse.shape)).astype(np.uint8)
    images[::7] //= 3
    return images if channels == 3 else images[..., 0].copy()


def compare(images, pipeline, tolerance):
    torch.manual_seed(0)
    wanted = torch.stack([pipeline(Image.fromarray(image)) for image in images])
    generator = torch.Generator().manual_seed(0)
    read = array_reader(images, pipeline, Resources(threads=2))
    got = completed(read(np.arange(len(images))), len(images), generator)
    assert_same(got, wanted.as_subclass(torch.Tensor), tolerance)
    assert torch.equal(generator.get_state(), torch.get_rng_state())


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("version", [v1, v2], ids=["v1", "v2"])
@pytest.mark.parametrize("name", ON_PILLOW)
def test_on_pillow_images(name, version, channels):
    make, tolerance = ON_PILLOW[name]
    compare(pictures(channels), version.Compose([make(version), version.PILToTensor()]), tolerance)


@pytest.mark.parametrize("version", [v1, v2], ids=["v1", "v2"])
@pytest.mark.parametrize("name", ON_TENSORS)
def test_on_tensors(name, version):
    make, tolerance = ON_TENSORS[name]
    compare(pictures(3), version.Compose([version.PILToTensor(), make(version)]), tolerance)


@pytest.mark.parametrize(
    "steps",
    [
        [v1.ToTensor(), v1.Normalize((0.4, 0.5, 0.6), (0.2, 0.3, 0.4)), v1.RandomErasing()],
        [v1.ToTensor(), v1.RandomHorizontalFlip(), v1.RandomErasing(0.9, value=(1, 2, 3))],
        [v2.ToImage(), v2.ToDtype(torch.float32, scale=True), v2.Normalize([0.5], [0.2])],
        [v2.PILToTensor(), v2.ToDtype(torch.float32), v2.RandomErasing(value=0.5)],
    ],
)
def test_floats_are_exact(steps):
    compare(pictures(3), v1.Compose(steps), 0)


@pytest.mark.parametrize("channels", [1, 3])
def test_photometric_distortion(channels):
    compare(pictures(channels), v2.Compose([v2.RandomPhotometricDistort(), v2.PILToTensor()]), 0)
    compare(pictures(channels), v2.Compose([v2.PILToTensor(), v2.RandomPhotometricDistort()]), 4)


def test_hue_is_exact_for_a_lattice_of_all_colours():
    levels = np.arange(0, 256, 3, dtype=np.uint8)
    colours = np.stack(np.meshgrid(levels, levels, levels), -1).reshape(2, -1, 86, 3)
    compare(colours, v1.Compose([v1.ColorJitter(hue=0.5), v1.PILToTensor()]), 0)


def test_a_subclass_is_not_taken_for_its_base():
    class Resize(v1.Resize):
        pass

    with pytest.raises(NotKnown, match="Resize is not a known transform"):
        array_reader(pictures(3), v1.Compose([Resize(9), v1.ToTensor()]), Resources())
