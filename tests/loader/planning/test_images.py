"""Whole loaders over image files, against torch's: cached, uncached and in the user's own code."""

import gc
import io
import os
import pickle
import shutil
import time
import weakref

import cv2
import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image, ImageFile, ImageOps
from same_batches import assert_read_whole, assert_same, ran
from torch.utils import data
from torchvision import datasets, tv_tensors
from torchvision import transforms as v1
from torchvision.io import decode_image
from torchvision.transforms import v2
from toy_data import Calls

import stoker
from stoker.fallback import Event
from stoker.loader.swap import engine_of

NORMAL = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
V2_END = [v2.ToImage(), v2.ToDtype(torch.float32, scale=True), v2.Normalize(*NORMAL)]
TRAIN = v1.Compose(
    [v1.RandomResizedCrop(64), v1.RandomHorizontalFlip(), v1.ToTensor(), v1.Normalize(*NORMAL)]
)
RECIPES = {
    "train": TRAIN,
    "eval": v1.Compose([v1.Resize(80), v1.CenterCrop(64), v1.ToTensor(), v1.Normalize(*NORMAL)]),
    "train v2": v2.Compose([v2.RandomResizedCrop(64), v2.RandomHorizontalFlip(), *V2_END]),
    "eval v2": v2.Compose([v2.Resize(80), v2.CenterCrop(64), *V2_END]),
    "unknown middle": v1.Compose([v1.Resize(99), ImageOps.mirror, *TRAIN.transforms, torch.abs]),
}


def three_epochs(loader):
    torch.manual_seed(0)
    return [list(loader) for _ in range(3)], torch.rand(1)


def compare(dataset, tolerance=0.0, collate_fn=None, **options):
    same = {"batch_size": 5, "shuffle": True, "collate_fn": collate_fn}
    loader = stoker.DataLoader(dataset, **same, **options)
    assert_same(three_epochs(loader), three_epochs(data.DataLoader(dataset, **same)), tolerance)
    return loader


@pytest.mark.parametrize("cache", [True, False, "1MB"])
@pytest.mark.parametrize("recipe", RECIPES)
def test_image_folder(image_folder, recipe, cache):
    loader = compare(datasets.ImageFolder(image_folder, RECIPES[recipe]), cache=cache)
    tally = ran(loader)
    assert (
        tally[Event.CACHE_HIT] >= 30
        if cache is True
        else bool(tally[Event.CACHE_HIT]) == bool(cache)
    )
    if recipe == "unknown middle":
        assert tally[Event.FUSED_CALL] >= 2 * 48 and not tally.reasons
        return
    assert_read_whole(loader)
    if cache in (True, False):  # The others are PNGs, or progressive, or CMYK.
        epochs = 1 if cache else 3
        assert (tally[Event.KERNEL_DECODE], tally[Event.PILLOW_DECODE]) == (10 * epochs, 6 * epochs)


def test_real_photos(photos):
    loader = compare(
        data.Subset(datasets.ImageFolder(photos, TRAIN), range(0, 280, 7)), cache=False
    )
    assert ran(loader)[Event.KERNEL_DECODE] == 120


def looks_and_edits(path):
    with Image.open(path) as opened:
        image = opened.convert("RGB")
    seen = type(image).__name__, opened.mode, str(opened.getpixel((3, 4))), len(image.info)
    if path.name < "00004":
        image.paste((255, 0, 0), (0, 0, 200, 200))
    return {
        "x": TRAIN(image),
        "seen": seen,
        "copy": np.array(pickle.loads(pickle.dumps(image)))[0, 0],
    }


def replays_a_seed(path):
    image, state = Image.open(path).convert("RGB"), torch.get_rng_state()
    first = TRAIN(image)
    torch.set_rng_state(state)
    return first, TRAIN(image.convert("L").convert("RGB"))


def with_a_mask(path):
    image = decode_image(path, "RGB")
    mask = tv_tensors.Mask(image[0] > 100)
    return RECIPES["train v2"](tv_tensors.Image(image), mask)


def changes_its_pipeline(path):
    pipeline = RECIPES["eval"]
    pipeline.transforms[0].size = 64 + len(path.name)
    try:
        return pipeline(Image.open(path).convert("RGB"))
    finally:
        pipeline.transforms[0].size = 80


def edits_an_array(path):
    image = cv2.imread(str(path))
    image //= 2
    return cv2.resize(image, (32, 32)), cv2.imread(str(path), cv2.IMREAD_GRAYSCALE)[:9, :9].copy()


FROM_ARRAY = v1.Compose([v1.ToPILImage(), *TRAIN.transforms])
OWN_CODE = {
    "edits": looks_and_edits,
    "replay": replays_a_seed,
    "changes": changes_its_pipeline,
    "opencv": edits_an_array,
    "array": lambda path: FROM_ARRAY(cv2.imread(str(path))[..., ::-1]),
    "bytes": lambda path: TRAIN(Image.open(io.BytesIO(path.read_bytes())).convert("RGB")),
    "raw": lambda path: np.array(Image.open(path)).ravel()[:999].copy(),
    "label": lambda path: RECIPES["train v2"](Image.open(path).convert("RGB"), 3),
    "inline": lambda path: v1.Compose(TRAIN.transforms)(Image.open(path).convert("RGB")),
    "mask": with_a_mask,
}


@pytest.mark.parametrize("name", OWN_CODE)
def test_own_code_sees_what_it_would_have(image_folder, name):
    paths = sorted(image_folder.glob("*/0*" if name == "mask" else "*/*"))
    function = OWN_CODE[name]
    tally = ran(compare(Calls(lambda index: function(paths[index]), len(paths))))
    assert tally[Event.CACHE_HIT] >= len(paths) and not tally.reasons
    assert bool(tally[Event.FUSED_CALL]) == (name not in ("opencv", "raw"))


def test_no_swap_is_visible_between_fetches(image_folder):
    def swappable():
        classes = v1.Compose, Image.Image, ImageFile.ImageFile
        return [dict(vars(kind)) for kind in classes], cv2.imread, "_im" in vars(Image.Image)

    before, path = swappable(), image_folder / "class0" / "00000.jpg"
    for _ in stoker.DataLoader(Calls(lambda _: looks_and_edits(path), 2)):
        assert swappable() == before and not before[2]


def test_an_image_outlives_the_caches_memory(image_folder):
    path = image_folder / "class0" / "00000.jpg"
    dataset = Calls(lambda _: Image.open(path).convert("RGB"), 2)
    loader = stoker.DataLoader(dataset, None)
    _, kept = loader
    engine_of(loader).cache.release(10**9)
    assert kept.tobytes() == Image.open(path).tobytes()


@pytest.mark.parametrize("own_code", [False, True])
def test_damaged_and_rewritten_files(image_folder, tmp_path, own_code, monkeypatch):
    (tmp_path / "a").mkdir()
    path = tmp_path / "a" / "x.jpg"
    shutil.copy(image_folder / "class0" / "00000.jpg", path)
    content, stamp = path.read_bytes(), path.stat()
    dataset = datasets.ImageFolder(tmp_path, RECIPES["eval"])
    loader = stoker.DataLoader(Calls(dataset.__getitem__, 1) if own_code else dataset)
    time.sleep(2)
    list(loader)
    path.write_bytes(content[:3000] + content[3000:9000].replace(b"\x11", b"\x12") + content[9000:])
    os.utime(path, ns=(stamp.st_atime_ns, stamp.st_mtime_ns))
    assert_same(list(loader), list(data.DataLoader(dataset)))
    path.write_bytes(content[:-500])
    with pytest.raises(OSError, match=r"truncated.*index 0"):
        list(loader)
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    assert_same(list(loader), list(data.DataLoader(dataset)))


@pytest.mark.filterwarnings("ignore")
def test_odd_files_load_or_raise_as_in_torch(odd_images):
    paths = [p for p in sorted(odd_images.rglob("*")) if p.suffix.lower() in (".jpg", ".png")]
    dataset = datasets.DatasetFolder.__new__(datasets.ImageFolder)
    vars(dataset).update(samples=[(str(p), 0) for p in paths], transform=RECIPES["eval"])
    vars(dataset).update(target_transform=None, loader=datasets.folder.default_loader)

    def outcomes(loader):
        batches = iter(loader)
        for _ in paths:
            try:
                yield next(batches)
            except Exception as error:
                yield type(error)

    wanted = list(outcomes(data.DataLoader(dataset)))
    for given in (dataset, Calls(dataset.__getitem__, len(paths))):
        loader = stoker.DataLoader(given)
        for _ in range(2):
            assert_same(list(outcomes(loader)), wanted)


def test_cached_computes_each_sample_once(tmp_path):
    def costly(index):
        with open(tmp_path / "calls", "a") as file:
            file.write("x")
        return torch.full((3,), float(index)), index

    dataset = stoker.cached(Calls(costly, 6), transform=lambda sample: sample[0].add_(1))
    for kind in (stoker.DataLoader, data.DataLoader):
        assert torch.cat(list(kind(dataset, 2, num_workers=2)))[:, 0].tolist() == [1, 2, 3, 4, 5, 6]
    assert (tmp_path / "calls").read_text() == "x" * 6
    with pytest.raises(stoker.StokerError, match="would freeze"):
        stoker.cached(Calls(lambda _: torch.rand(1)))[0]


@pytest.mark.parametrize("version", [v1, v2])
@pytest.mark.parametrize("replaces", [False, True])
def test_a_pipeline_edited_during_an_epoch(image_folder, version, replaces):
    def widths(kind):
        steps = [version.Resize((40, 40)), version.PILToTensor()]
        dataset = datasets.ImageFolder(image_folder, version.Compose(steps))
        batches = iter(kind(dataset, 2))
        first = next(batches)[0].shape[-1]
        if replaces:
            steps[0] = version.Resize((30, 30))
        else:
            steps[0].size = (30, 30)
        return first, next(batches)[0].shape[-1]

    assert widths(stoker.DataLoader) == widths(data.DataLoader) == (40, 30)


@pytest.mark.parametrize("own_code", [False, True])
def test_a_dropped_loader_frees_its_cache_at_once(image_folder, own_code):
    folder = datasets.ImageFolder(image_folder, TRAIN)
    dataset = data.Subset(Calls(folder.__getitem__) if own_code else folder, range(4))
    list(stoker.DataLoader(dataset, 2))  # The compiler keeps frames when it first loads kernels.
    gc.disable()
    try:
        loader = stoker.DataLoader(dataset, 2)
        list(loader)
        cache = weakref.ref(engine_of(loader).cache)
        del loader
        assert cache() is None
    finally:
        gc.enable()


class Holds(data.Dataset):
    def __init__(self, items, transform):
        self.items, self.transform = items, transform

    def __len__(self):
        return len(self.items)


class Unconverted(Holds):
    def __getitem__(self, index):
        return self.transform(Image.open(self.items[index]))


class TableOfPixels(Holds):
    def __getitem__(self, index):
        return self.transform(self.items.iloc[index, 1:].values.astype(np.uint8).reshape(6, 8, 1))


class Indexed(Holds):
    def __getitem__(self, index):
        return self.transform(self.items[index])


def test_files_that_are_not_converted_keep_their_modes(image_folder):
    dataset = Unconverted(
        sorted(image_folder.glob("*/*")), v1.Compose([v1.Resize((9, 9)), v1.ToTensor()])
    )
    loader = stoker.DataLoader(dataset)
    for _ in range(2):
        assert_same(list(loader), list(data.DataLoader(dataset)))
    assert ran(loader)[Event.WHOLE_BATCH] and list(ran(loader).reasons) == [
        "the images differ in mode"
    ]


def test_images_in_tables_lists_and_tensors(monkeypatch):
    monkeypatch.setattr("stoker.adapters.pandas.tables.WORTH_ROWS", 1)
    pixels = torch.randint(256, (12, 3, 6, 8), generator=torch.Generator().manual_seed(0)).byte()
    on_arrays = v1.Compose([v1.ToPILImage(), v1.RandomRotation(40), v1.ToTensor()])
    on_tensors = v2.Compose([v2.RandomCrop(5), v2.ToDtype(torch.float32, scale=True)])
    for dataset in (
        TableOfPixels(pd.DataFrame(pixels.flatten(1)[:, :49].long().numpy()), on_arrays),
        Indexed(list(pixels.permute(0, 2, 3, 1).numpy()), on_arrays),
        Indexed(pixels, on_tensors),
        Indexed(pixels[:, :1], on_arrays),
    ):
        assert_read_whole(compare(dataset))
