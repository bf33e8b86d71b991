"""Pillow calls in the user's own code, which are put off and fused, against Pillow itself."""

import io
import os
import pickle
import random
import sys
import time
from pathlib import Path
from shutil import copy
from types import ModuleType

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw, ImageEnhance, ImageFile, ImageFilter, ImageOps
from same_batches import assert_as_in_torch, assert_same, ran
from torch.utils import data
from torchvision import transforms as v1
from torchvision import tv_tensors
from torchvision.transforms import v2
from torchvision.transforms.functional import resize, to_tensor
from toy_data import Calls

import stoker
from stoker.cache.keys import SETTLE_SECONDS
from stoker.fallback import Event
from stoker.loader.swap import engine_of
from stoker.patching import origins

SMALL = v1.Compose([v1.Resize((70, 100)), v1.RandomHorizontalFlip()])


def box_in(image, rng):
    left, top = rng.randint(-2, image.width // 2), rng.randint(0, image.height // 2)
    return left, top, rng.randint(max(left, 0) + 1, image.width + 1), image.height


def scribbled(image, rng):
    ImageDraw.Draw(image).line((0, 0, 50, 50), fill=200, width=9)
    return image


def shrunk_in_place(image, rng):
    image.thumbnail((120, 120))
    return image


def loaded(image, rng):
    image.load()
    return image


def written_through_load(image, rng):
    image.load()[0, 0] = fill(image, rng)
    return image


def fill(image, rng):
    return (rng.randrange(256), 0, 255) if image.mode == "RGB" else rng.randrange(256)


def matrix(rng):
    return [
        rng.choice([same, same, same + rng.uniform(-0.4, 0.4), 2]) for same in (1, 0, 7, 0, 1, -3)
    ]


def edited(edit, image, rng):
    """Some edits refuse some modes."""
    try:
        return edit(image, rng)
    except (ValueError, OSError, NotImplementedError):
        return image.convert("RGB")


JITTER = v1.Compose([v1.RandomHorizontalFlip(), v1.ColorJitter(0, 0, 0.3), v1.Grayscale()])
ENHANCERS = [getattr(ImageEnhance, n) for n in ("Brightness", "Contrast", "Color", "Sharpness")]
EDITS = [
    lambda i, rng: i.resize((rng.randint(1, 200), rng.randint(1, 200)), rng.randrange(6)),
    lambda i, rng: i.resize(size=[128, 100]),
    lambda i, rng: i.resize((100, 100), box=(0, 0, i.width / 2, i.height)),
    lambda i, rng: resize(i, [111, 99]),
    lambda i, rng: i.crop(box_in(i, rng)),
    lambda i, rng: i.transpose(rng.randrange(7)),
    lambda i, rng: i.convert(rng.choice(["L", "RGB"])),
    lambda i, rng: Image.fromarray(np.array(i)[::-1]),
    lambda i, rng: ImageOps.exif_transpose(i),
    lambda i, rng: SMALL(i),
    lambda i, rng: JITTER(i),
    lambda i, rng: i.copy(),
    lambda i, rng: i.rotate(rng.uniform(-40, 40), rng.choice([0, 2, 3]), fillcolor=fill(i, rng)),
    lambda i, rng: i.rotate(rng.choice([0, 90, 180]), expand=rng.random() < 0.5),
    lambda i, rng: i.transform(i.size, Image.AFFINE, matrix(rng), rng.choice([0, 2, 3])),
    lambda i, rng: i.filter(ImageFilter.GaussianBlur(rng.choice([0, 30, rng.uniform(0, 4)]))),
    lambda i, rng: rng.choice(ENHANCERS)(i).enhance(rng.choice([0, 1, rng.uniform(-1, 3)])),
    lambda i, rng: rng.choice(ENHANCERS)(i).degenerate,
    lambda i, rng: rng.choice([ImageOps.equalize, ImageOps.autocontrast, ImageOps.invert])(i),
    lambda i, rng: ImageOps.solarize(i, rng.randrange(256)),
    lambda i, rng: ImageOps.expand(i, rng.choice([3, (0, 2), (1, 2, 3, 0)]), fill(i, rng)),
    loaded,
    written_through_load,
    scribbled,
    shrunk_in_place,
]
LOOKS = [to_tensor, np.array, lambda i: pickle.loads(pickle.dumps(i)).tobytes()]


@pytest.mark.parametrize("cache", [True, False, "2MB"])
def test_random_chains_of_edits(image_folder, cache):
    paths = sorted(image_folder.glob("*/*"))

    def sample(index):
        rng = random.Random(index if index % 2 else random.random())
        images = [Image.open(paths[index % len(paths)])]
        for _ in range(rng.randint(1, 5)):
            images.append(edited(rng.choice(EDITS), rng.choice(images[-2:]), rng))
        wanted = images[::-1][: rng.randint(1, 4)]
        return [(rng.choice(LOOKS)(i), i.mode, i.size, str(i.info)) for i in wanted]

    def epochs(loader):
        random.seed(0), torch.manual_seed(0)
        return [list(loader) for _ in range(3)]

    dataset, same = Calls(sample, 80), {"batch_size": 3, "collate_fn": list}
    loader = stoker.DataLoader(dataset, cache=cache, **same)
    assert_same(epochs(loader), epochs(data.DataLoader(dataset, **same)))
    assert ran(loader)[Event.FUSED_EDIT] > 100


@pytest.mark.parametrize("shrink", [SMALL, lambda image: image.resize((100, 70))])
def test_the_cache_keeps_the_small_image(image_folder, shrink, monkeypatch):
    monkeypatch.setattr("stoker.spot_checks.is_due", lambda *_: False)  # It needs a whole image.
    paths = sorted(image_folder.glob("*/*.jpg"))
    dataset = Calls(lambda i: to_tensor(shrink(Image.open(paths[i]).convert("RGB"))), len(paths))
    loader = stoker.DataLoader(dataset, 4)
    list(loader), list(loader)
    assert 0 < engine_of(loader).cache.used <= len(paths) * (100 * 70 * 3 + 64)


@pytest.mark.parametrize("cast", [v2.ToDtype(torch.float32, scale=True), v2.ConvertImageDtype()])
def test_a_mask_and_boxes_follow_their_image(image_folder, cast):
    paths = sorted(image_folder.glob("*/*.jpg"))
    steps = [
        v2.RandomResizedCrop(120),
        v2.ColorJitter(0.4),
        v2.RandomHorizontalFlip(),
        v2.ToImage(),
    ]
    pipeline = v2.Compose([*steps, cast])

    def sample(index):
        image = Image.open(paths[index]).convert("RGB")
        mask = tv_tensors.Mask(Image.open(paths[index]).convert("L"))
        boxes = tv_tensors.BoundingBoxes(
            [[1, 2, 90, 80]], format="XYXY", canvas_size=mask.shape[1:]
        )
        return [part.as_subclass(torch.Tensor) for part in pipeline(image, mask, boxes)]

    def epochs(loader):
        torch.manual_seed(0)
        return list(loader), list(loader)

    dataset = Calls(sample, len(paths))
    assert_same(
        epochs(loader := stoker.DataLoader(dataset, 4)), epochs(data.DataLoader(dataset, 4))
    )
    assert ran(loader)[Event.FUSED_CALL]


def test_a_kept_image_holds_only_its_own_pixels(image_folder):
    paths, kept = sorted(image_folder.glob("*/*.jpg")), []
    dataset = Calls(lambda i: kept.append(Image.open(paths[i]).resize((99, 99))) or i, len(paths))
    list(stoker.DataLoader(dataset, 4))
    assert all(vars(image).keys() == vars(Image.new("L", (1, 1))).keys() for image in kept)


def test_a_method_that_the_program_replaced_is_used(image_folder, monkeypatch):
    paths, own = sorted(image_folder.glob("*/0*")), Image.Image.resize
    monkeypatch.setattr(Image.Image, "resize", lambda image, size: own(image, size, 0))
    dataset = Calls(lambda i: to_tensor(Image.open(paths[i]).resize((99, 99))), len(paths))
    assert_same(list(stoker.DataLoader(dataset, 4)), list(data.DataLoader(dataset, 4)))


def test_a_file_that_is_deleted_after_it_was_read(image_folder, tmp_path):
    path, sizes = tmp_path / "a.jpg", iter([100, 100, 120])
    path.write_bytes((image_folder / "class0" / "00000.jpg").read_bytes())
    time.sleep(SETTLE_SECONDS)

    def sample(_):
        image, size = Image.open(path).convert("RGB"), next(sizes)
        if size == 120:
            path.unlink()
        return to_tensor(v1.Compose([v1.Resize(size)])(image))

    wanted = to_tensor(resize(Image.open(path), 120))
    assert_same(list(stoker.DataLoader(Calls(sample, 3), None))[-1], wanted)


@pytest.mark.parametrize("hold", [Image.fromarray, lambda a: torch.from_numpy(a).permute(2, 0, 1)])
def test_crops_of_large_images_in_memory(hold):
    pixels = np.random.default_rng(0).integers(256, size=(300, 310, 3), dtype=np.uint8)
    images = [
        hold(pixels),
        hold(pixels[:, 5:]),
        torch.from_numpy(pixels).permute(2, 0, 1).contiguous(),
    ]
    steps = [v2.RandomCrop((295, 300)), v2.RandomVerticalFlip(), v2.ToImage(), v2.ToPureTensor()]
    dataset = Calls(lambda i: v2.Compose(steps)(images[i % 3]), 60)

    def epoch(kind):
        torch.manual_seed(0)
        return list(kind(dataset, 6))

    assert_same(epoch(stoker.DataLoader), epoch(data.DataLoader))


def saved_by_name(image, path):
    image.save(path)


def saved_to_an_open_file(image, path):
    with open(path, "wb") as file:
        image.save(file, "JPEG")


def test_an_image_that_is_saved_over_its_own_file(image_folder, tmp_path, monkeypatch):
    paths, content = [tmp_path / "a.jpg", tmp_path / "b.jpg"], io.BytesIO()
    for path in paths:
        path.write_bytes((image_folder / "class0" / "00000.jpg").read_bytes())
    Image.open(paths[0]).convert("RGB").save(content, "JPEG")
    time.sleep(SETTLE_SECONDS)
    shrinking = stoker.DataLoader(Calls(lambda i: to_tensor(SMALL(Image.open(paths[i]))), 2))
    list(shrinking)
    for path, save in zip(paths, (saved_by_name, saved_to_an_open_file), strict=True):
        monkeypatch.setattr(origins._OnDisk, "may_be_overwritten", False)

        def sample(_, path=path, save=save):
            image = Image.open(path).convert("RGB")
            return (saved_by_name if save is saved_by_name else saved_to_an_open_file)(
                image, path
            ) or 0

        list(stoker.DataLoader(Calls(sample, 1)))
        assert path.read_bytes() == content.getvalue()


def test_a_file_that_is_written_over_after_it_was_opened(tmp_path):
    """Pillow has all of a small file in its buffer."""
    path = tmp_path / "a.jpg"

    def sample(index):
        Image.new("RGB", (120, 120), (index * 50, 0, 0)).save(path)
        image = Image.open(path)
        Image.new("RGB", (120, 120), "blue").save(path)
        return to_tensor(SMALL(image))

    assert_as_in_torch(lambda kind: list(kind(Calls(sample, 4), 2)))


def test_files_that_change_after_they_were_loaded(image_folder, tmp_path, monkeypatch):
    """The cache has each at another size, so that its file is needed."""
    old, new = sorted(image_folder.glob("class0/0*"))[:2]
    paths = [Path(copy(old, tmp_path / f"{name}.jpg")) for name in "abc"]
    paths[2].write_bytes(old.read_bytes()[:-2000])
    time.sleep(SETTLE_SECONDS)

    def copied_over(size):
        image = Image.open(paths[0]).convert("RGB")
        return (size == 120 and copy(new, paths[0])), image

    def unseen(size, change=os.utime):
        image = Image.open(paths[1]).convert("RGB")
        return (size == 120 and change(paths[1])), image

    def damaged(size):
        ImageFile.LOAD_TRUNCATED_IMAGES = True
        image = Image.open(paths[2]).convert("RGB")
        ImageFile.LOAD_TRUNCATED_IMAGES = False
        return None, image

    def last_of(load):
        monkeypatch.setattr(origins._OnDisk, "may_be_overwritten", False)
        dataset = Calls(lambda i: to_tensor(load(100 + i * 20)[1].resize((100 + i * 20, 99))), 2)
        dataset.load = load
        return list(stoker.DataLoader(dataset, None))[-1]

    wanted = to_tensor(Image.open(old).resize((120, 99)))
    assert_same(last_of(copied_over), wanted)
    with pytest.warns(UserWarning, match="file was changed after the image was loaded"):
        last_of(unseen)
    assert_same(last_of(damaged), to_tensor(damaged(0)[1].resize((120, 99))))


def assert_fused_as_in_torch(dataset):
    loaders = []

    def epochs(kind):
        loaders.append(kind(dataset, 2, collate_fn=list))
        return list(loaders[-1]), list(loaders[-1])

    assert_as_in_torch(epochs)
    assert ran(loaders[-1])[Event.FUSED_CALL]


@pytest.mark.parametrize("t", [v1, v2])
def test_steps_drop_an_images_info_as_in_torchvision(image_folder, t):
    paths = [image_folder / "class0" / name for name in ("00000.jpg", "grey.jpg")]
    steps = [
        *(t.ColorJitter(0.3), t.ColorJitter(0, 0, 0.3), t.ColorJitter(hue=0.1), t.RandAugment()),
        *(t.Grayscale(), t.Grayscale(3), t.RandomGrayscale(0.5), t.Pad(0), t.CenterCrop(70)),
        *(t.RandomCrop(30, padding=0), t.Compose([t.PILToTensor(), t.ToPILImage()])),
    ]
    firsts = t.Resize(60), t.RandomResizedCrop(60)
    pipelines = [t.Compose([first, step]) for first in firsts for step in steps]

    def sample(index):
        return [each(Image.open(paths[index])).info for each in pipelines]

    assert_fused_as_in_torch(Calls(sample, 2))


def test_an_image_that_no_step_was_applied_to_can_still_be_drafted(image_folder):
    paths = sorted(image_folder.glob("*/0*"))
    steps = v1.Compose([v1.RandomHorizontalFlip(), v1.RandomGrayscale()])

    def sample(index):
        (image := steps(Image.open(paths[index]))).thumbnail((20, 20))
        return np.array(image)

    assert_fused_as_in_torch(Calls(sample, 4))


FLOATS = v2.ToDtype(torch.float32, scale=True)


@pytest.mark.parametrize(
    "noise",
    [v2.GaussianNoise(), torch.nn.Dropout(), lambda x: torch.rand_like(x), lambda x: x.normal_()],
)
@pytest.mark.parametrize("convert", [v2.ToImage(), v1.ToTensor()])
def test_noise_fills_a_tensor_in_torchvisions_order(image_folder, convert, noise):
    paths = sorted(image_folder.glob("*/0*"))
    steps = v2.Compose([v2.RandomResizedCrop(30), convert, FLOATS, v2.RandomApply([noise], 1)])
    dataset = Calls(lambda index: steps(Image.open(paths[index])).data.contiguous(), 4)
    dataset.steps = steps
    assert_fused_as_in_torch(dataset)


def masked(image):
    flat = image.flatten()
    flat[::3] = 0
    return image


def peppered(image):
    image.permute(1, 2, 0).reshape(-1, 3)[::5] = 0
    return image


def doubled(image):
    return image.contiguous().mul_(2) - image


def as_rows(image):
    return image.permute(1, 2, 0).view(-1, 3)


class Noise:
    def __call__(self, image):
        return torch.randn_like(image)


def with_boxes(image):
    boxes = torch.ones(8).reshape(-1, 4)
    boxes[:, 2:] += boxes[:, :2]
    return image


INTERLEAVED = v2.Compose([v2.RandomCrop(30), v2.ToImage(), FLOATS, v2.ToPureTensor()])
CROPPED = v1.Compose([v1.Resize(40), v1.ToTensor(), v1.RandomCrop(30)])


def fused_and_then(look, steps, folder):
    paths = sorted(folder.glob("*/0*"))
    return Calls(lambda index: look(steps(Image.open(paths[index]))).tolist(), 2)


@pytest.mark.parametrize(
    ("steps", "look"),
    [
        *((INTERLEAVED, look) for look in (masked, peppered, doubled, as_rows)),
        (INTERLEAVED, lambda image: Noise()(image)),
        (INTERLEAVED, lambda image: own_package.noises.noisy(image)),  # noqa: F821
        (CROPPED, masked),
        (CROPPED, lambda image: image.log_normal_()),
    ],
)
def test_code_that_can_tell_gets_torchvisions_strides(image_folder, steps, look, monkeypatch):
    package = ModuleType("own_package")
    package.__path__, package.noises = [], ModuleType("own_package.noises")
    package.noises.__file__, package.noises.noisy = __file__, lambda image: torch.rand_like(image)
    monkeypatch.setattr(sys.modules[__name__], "own_package", package, raising=False)
    assert_fused_as_in_torch(fused_and_then(look, steps, image_folder))


def test_edits_of_boxes_leave_a_pipeline_fused(image_folder):
    list(loader := stoker.DataLoader(fused_and_then(with_boxes, INTERLEAVED, image_folder)))
    assert "4 of the 4 steps" in str(loader.explain())


def test_an_edit_of_a_crop_reaches_the_stored_tensor():
    steps = v2.Compose([v2.RandomCrop(20), v2.RandomHorizontalFlip()])

    def epochs(kind):
        stored = torch.ones(4, 3, 30, 30, dtype=torch.uint8)
        list(kind(Calls(lambda index: steps(stored[index]).zero_(), 4)))
        return stored

    assert_as_in_torch(epochs)


def test_settings_that_change_while_a_pipeline_is_in_use(image_folder):
    paths, resize = sorted(image_folder.glob("*/0*")), v1.Resize(20)

    def pick_size(image):
        resize.size = random.choice([20, 30])
        return image

    steps = v1.Compose([pick_size, resize, v1.ToTensor()])
    fixed = v1.Compose([v1.Resize(20), v1.ToTensor()])

    def sample(index):
        torch.set_default_dtype(torch.float64 if index == 6 else torch.float32)
        return [each(Image.open(paths[index])) for each in (steps, fixed)]

    assert_fused_as_in_torch(Calls(sample, 8))


def test_a_tensor_beside_an_array_is_converted_too():
    steps, image = v2.Compose([v2.ToImage(), FLOATS]), np.ones((200, 200, 3), np.uint8)
    mask = torch.ones(9, 9, dtype=torch.uint8)
    dataset = Calls(lambda _: [part.contiguous() for part in steps(image, mask)], 4)
    dataset.steps = steps
    assert_as_in_torch(lambda kind: list(kind(dataset, 2)))


def test_an_array_that_runs_backwards_is_refused_as_in_torchvision():
    steps, image = v1.Compose([v1.ToTensor()]), np.ones((200, 200, 3), np.uint8)
    dataset = Calls(lambda _: steps(image[..., ::-1]), 2)
    dataset.steps = steps
    with pytest.raises(ValueError, match="negative"):
        list(stoker.DataLoader(dataset))


def test_a_first_step_may_ask_for_a_draft(image_folder):
    def draft(image):
        image.draft("RGB", (100, 100))
        return image

    paths, steps = sorted(image_folder.glob("*/0*")), v1.Compose([draft, SMALL, v1.ToTensor()])
    dataset = Calls(lambda index: steps(Image.open(paths[index])), 4)
    assert_as_in_torch(lambda kind: [list(kind(dataset, 2)) for _ in range(2)])


@pytest.mark.parametrize("workers", [0, 1])
def test_a_collate_fn_may_grow_what_it_has_stacked(workers):
    def collate(samples):
        grown, out = torch.stack(samples), torch.zeros(300, 300)
        grown.resize_(3, 300, 300)[2] = 7
        return grown, torch.cat(samples, out=out.resize_(0)), torch.stack(samples)

    dataset = Calls(lambda index: torch.full((300, 300), index / 3), 4)
    assert_as_in_torch(lambda kind: list(kind(dataset, 2, num_workers=workers, collate_fn=collate)))
