"""Each fused transform against torchvision, from the same seed: same draws, same pixels."""

import random
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from same_batches import assert_same
from torchvision import transforms as v1
from torchvision.transforms import InterpolationMode as Mode
from torchvision.transforms import v2

from stoker.adapters.fusing import fuse, fuse_whole, watch
from stoker.compat.generator import same_place
from stoker.compat.vision import v2_resizes_bytes
from stoker.fallback import NotKnown
from stoker.loader.planning.images import array_reader
from stoker.patching import single
from stoker.resources import Resources
from stoker.transforms.draws import completed
from stoker.transforms.form import Form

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
    "bilinear rotation": (lambda t: t.RandomRotation(30, Mode.BILINEAR, center=(3, 9)), 0),
    "affine": (lambda t: t.RandomAffine(20, (0.1, 0.3), (0.7, 1.4), (-9, 9, -5, 5)), 0),
    "scaling": (lambda t: t.RandomAffine(0, (0.1, 0.1), (0.5, 2)), 0),
    "bicubic affine": (lambda t: t.RandomAffine(20, shear=8, interpolation=Mode.BICUBIC), 0),
    "levels": (
        lambda t: t.Compose(
            [t.RandomSolarize(100), t.RandomPosterize(3), t.RandomInvert(), t.RandomEqualize()]
        ),
        0,
    ),
    "sharpness": (lambda t: t.Compose([t.RandomAdjustSharpness(2), t.RandomAutocontrast()]), 0),
    "rand augment": (lambda t: t.RandAugment(3, 20), 0),
    "trivial augment": (lambda t: t.TrivialAugmentWide(fill=50), 0),
    "smooth augment": (lambda t: t.TrivialAugmentWide(interpolation=Mode.BILINEAR), 0),
    "even rotation": (lambda t: t.RandomRotation((30, 30), Mode.BILINEAR), 0),
    "even shear": (lambda t: t.RandomAffine((45, 45), None, (1.5, 1.5), (45, 45), Mode.BICUBIC), 0),
    "auto augment": (lambda t: t.AutoAugment(), 0),
}
ON_TENSORS = {
    "resized crop": (lambda t: t.RandomResizedCrop(33), 1),
    "pad and crop": (lambda t: t.RandomCrop(40, padding=4), 0),
    # At this size the contrast kernel refuses no image.
    "blends": (lambda t: t.Compose([t.CenterCrop(32), t.ColorJitter(0.4, 0.4, 0.4)]), 0),
    "hue": (lambda t: t.ColorJitter(hue=0.5), 0),
    "grey": (lambda t: t.RandomGrayscale(0.5), 0),
    "blur": (lambda t: t.GaussianBlur(7), 1),
}


@pytest.fixture(autouse=True)
def one_torch_thread():
    """On a busy machine, torch's threads make these small operations five times slower."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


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
    assert same_place(generator.get_state(), torch.get_rng_state())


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


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("size", [(9, 50), (70, 91), (45, 20), (32, 64)])
@pytest.mark.parametrize("mode", ["bilinear", "bicubic", "lanczos"])
def test_v2_resizes_of_tensors_are_exact(mode, size, channels):
    if not v2_resizes_bytes(mode):
        pytest.skip("this torchvision resizes in floats here")
    compare(pictures(channels, 8), v2.Compose([v2.PILToTensor(), v2.Resize(size, Mode(mode))]), 0)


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
    compare(pictures(channels), v2.Compose([v2.PILToTensor(), v2.RandomPhotometricDistort()]), 0)


@pytest.mark.parametrize("on_tensors", [False, True])
@pytest.mark.parametrize("version", [v1, v2], ids=["v1", "v2"])
def test_colours_are_exact_for_a_lattice_of_all_colours(version, on_tensors):
    levels = np.arange(0, 256, 3, dtype=np.uint8)
    colours = np.stack(np.meshgrid(levels, levels, levels), -1).reshape(2, -1, 86, 3)
    for change in (version.ColorJitter(hue=0.5), version.Grayscale()):
        steps = [version.PILToTensor(), change]
        compare(colours, version.Compose(steps if on_tensors else steps[::-1]), 0)


@pytest.mark.parametrize("version", [v1, v2], ids=["v1", "v2"])
def test_contrast_is_exact_where_the_sum_of_levels_is_rounded(version):
    images = pictures(3, 6).repeat(9, 1).repeat(9, 2)
    steps = [version.PILToTensor(), version.ColorJitter(contrast=0.5)]
    compare(images, version.Compose(steps), 0)


def test_one_mean_goes_with_three_deviations():
    steps = v1.Compose([v1.ToTensor(), v1.Normalize([0.5], [0.2, 0.3, 0.4])])
    image = Image.fromarray(pictures(3, 1)[0])
    scaling = fuse_whole(steps, Form("pil", 3)).form.scaling
    assert torch.equal(scaling(v1.PILToTensor()(image)), steps(image))


class Resize(v1.Resize):
    pass


def threshold(image):
    """An unknown step that can turn one level into 255."""
    if isinstance(image, Image.Image):
        return image.point(lambda level: 255 * (level > 99))
    top = 1 if image.is_floating_point() else 255
    return (image > 0.39 * top).to(image.dtype) * top


@pytest.mark.parametrize(
    ("steps", "reason"),
    [
        ([Resize(9)], "Resize is not a known transform"),
        ([v1.ToTensor(), v1.Resize(9)], "Resize is not fused: it comes after the conversion"),
        ([v1.RandomApply([v1.GaussianBlur(3)]), v1.RandomSolarize(9)], "GaussianBlur .* one level"),
        ([v1.PILToTensor(), v1.Resize(9, Mode.BICUBIC)], "by bicubic in floats"),
        ([v1.Resize(9, "bilinear")], "its interpolation is a string"),
        ([v1.Pad(2, fill=np.int64(7))], "its fill is not a colour"),
        ([v1.RandomPosterize(0)], "its number of bits is not from 1 to 8"),
    ],
)
def test_reasons_not_to_fuse(steps, reason):
    with pytest.raises(NotKnown, match=reason):
        fuse_whole(v1.Compose(steps), Form("pil", 3))


def test_an_approximate_step_is_fused_only_at_the_end():
    steps = [v1.Resize(9), v1.GaussianBlur(3), v1.CenterCrop(5), v1.ToTensor(), v1.RandomErasing()]
    assert fuse(steps, Form("pil", 3), final=True)[1:] == (5, "")
    assert fuse(steps, Form("pil", 3), final=False)[1] == 1
    assert fuse([*steps, threshold], Form("pil", 3), final=True)[1] == 1


#: How a step is fused. The letters below are for Pillow images, bytes and floats, in this order.
MOVES, EXACT, APPROXIMATE, AS_WRITTEN, INVALID = "mea-x"
PILLOW, BYTES, FLOATS = range(3)
#: "r" stands for a resize of bytes, which is exact only where torchvision resizes them as bytes.
STEPS = [
    ("er-", lambda t: t.Resize(30)),
    ("er-", lambda t: t.RandomResizedCrop(33)),
    ("m--", lambda t: t.Resize((31, 47), Mode.NEAREST)),
    ("mmm", lambda t: t.CenterCrop(28)),
    ("mmm", lambda t: t.RandomCrop(32, padding=2, pad_if_needed=True)),
    ("mmm", lambda t: t.Pad(3, padding_mode="reflect")),
    ("mmm", lambda t: t.RandomHorizontalFlip()),
    ("mmm", lambda t: t.RandomVerticalFlip()),
    ("m--", lambda t: t.RandomRotation(40)),
    ("e--", lambda t: t.RandomAffine(20, shear=9, interpolation=Mode.BILINEAR)),
    ("ee-", lambda t: t.ColorJitter(0.8, 0.8, 0.8, 0.3)),
    ("ee-", lambda t: t.RandomPhotometricDistort() if t is v2 else t.Grayscale(3)),
    ("ee-", lambda t: t.RandomGrayscale(0.5)),
    ("aa-", lambda t: t.GaussianBlur(5)),
    ("aa-", lambda t: t.RandomApply([t.GaussianBlur(3), t.RandomVerticalFlip()], 0.8)),
    ("e-x", lambda t: t.RandomSolarize(100, 0.9)),
    ("e-x", lambda t: t.RandomPosterize(2, 0.9)),
    ("e-x", lambda t: t.RandomEqualize(0.9)),
    ("e--", lambda t: t.RandomAutocontrast()),
    ("e--", lambda t: t.RandomInvert()),
    ("e--", lambda t: t.RandomAdjustSharpness(4)),
    ("e-x", lambda t: t.TrivialAugmentWide()),
    ("e-x", lambda t: t.RandAugment()),
    ("e-x", lambda t: t.AutoAugment()),
    ("---", lambda t: threshold),
]


def random_pipeline(rng, version, stage):
    """Steps that end in floats, each with how it is fused and the stage of its input."""
    resize = EXACT if version is v2 and v2_resizes_bytes("bilinear") else APPROXIMATE
    conversions = [version.PILToTensor(), version.ConvertImageDtype(torch.float32)]
    steps, wanted = [], rng.randint(2, 6)
    while wanted or stage < FLOATS:
        kinds, make = rng.choice(STEPS)
        if stage < FLOATS and (not wanted or rng.random() < 0.15):
            steps.append((conversions[stage], MOVES, stage))
            stage += 1
        elif kinds[stage] != INVALID:
            steps.append((make(version), kinds[stage].replace("r", resize), stage))
            wanted -= 1
    return steps


def expected_fusion(steps):
    fused = []
    for at, (_, kind, stage) in enumerate(steps):
        harmless = kind != APPROXIMATE or all(later == MOVES for _, later, _ in steps[at + 1 :])
        fused.append(kind != AS_WRITTEN and harmless and (stage != FLOATS or fused[-1]))
    return fused


def run_program(program, image):
    if program.form.container != "pil":
        return single.run(program, image)
    # The Pillow images that it would give can be read only inside a loader.
    made = single.run(replace(program, form=Form("tensor", program.form.channels)), image)
    return None if made is None else v1.ToPILImage()(made)


def run_in_segments(steps, image):
    """The output, and for each step whether it was fused."""
    fused = []
    while rest := steps[len(fused) :]:
        form = single.form_of(image)
        program, count, _ = fuse(rest, form, final=True) if form else (None, 0, "")
        made = run_program(program, image) if count else None
        image = v1.Compose(rest[: count or 1])(image) if made is None else made
        fused += [True] * count or [False]
    return image, fused


@pytest.mark.parametrize("stage", [PILLOW, BYTES], ids=["pillow", "bytes"])
@pytest.mark.parametrize("version", [v1, v2], ids=["v1", "v2"])
def test_random_pipelines_stay_within_one_level(version, stage):
    rng, images = random.Random(stage), pictures(3)
    for seed in range(300):
        described = random_pipeline(rng, version, stage)
        steps, image = [step for step, _, _ in described], Image.fromarray(rng.choice(images))
        image = image if stage == PILLOW else v1.PILToTensor()(image)
        torch.manual_seed(seed)
        wanted, state = version.Compose(steps)(image), torch.get_rng_state()
        torch.manual_seed(seed)
        got, fused = run_in_segments(steps, image)
        assert torch.equal(torch.get_rng_state(), state), steps
        assert fused == expected_fusion(described), steps
        kinds = {
            kind for (_, kind, _), was_fused in zip(described, fused, strict=True) if was_fused
        }
        assert got.shape == wanted.shape, steps
        # torch's own work on floats rounds according to the layout of its input.
        assert (got - wanted).abs().max() <= 1e-5 + (APPROXIMATE in kinds) / 255, steps


@pytest.mark.parametrize(
    ("transform", "name"),
    [
        (v2.RandomResizedCrop(9), "_log_ratio"),
        (v2.Pad(2), "_fill"),
        (v2.AutoAugment(), "_policies"),
    ],
)
def test_a_missing_private_name_is_the_reason_not_to_fuse(transform, name, monkeypatch):
    monkeypatch.delattr(transform, name)
    _, count, reason = fuse([transform], Form("pil", 3))
    assert count == 0 and f"this version of torchvision has no {name}" in reason


def test_erasing_inside_random_apply():
    compare(pictures(3), v1.Compose([v1.ToTensor(), v1.RandomApply([v1.RandomErasing()])]), 0)


@pytest.mark.parametrize(
    "edit",
    [
        lambda crop, members: setattr(crop, "size", (3, 3)),
        lambda crop, members: crop._fill["others"].reverse(),
        lambda crop, members: crop.register_forward_hook(print),
        lambda crop, members: members.append(v2.Pad(1)),
        lambda crop, members: members[1].mean.add_(1),
    ],
)
@pytest.mark.parametrize("container", [list, torch.nn.ModuleList])
def test_edits_to_nested_steps_are_noticed(container, edit):
    crop = v2.RandomCrop(8, padding=1, fill=[1, 2, 3])
    members = container([crop, v1.Normalize(torch.zeros(3), [1])])
    watched = watch([v2.Compose([v2.RandomApply(members)])])
    assert watched.is_current()
    edit(crop, members)
    assert not watched.is_current()
