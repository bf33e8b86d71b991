"""timm, Hugging Face's images, webdataset, archives and detection, against torch's loader."""

import io
import os
import random
import tarfile
import time
import zipfile
from unittest import mock

import pytest
import torch
from PIL import Image, ImageOps
from same_batches import assert_as_in_torch, ran
from torchvision import transforms as v1
from torchvision import tv_tensors
from torchvision.transforms import v2
from toy_data import Calls

import stoker
from stoker.adapters.webdataset import shards
from stoker.cache.keys import SETTLE_SECONDS
from stoker.fallback import Event

RECIPE = v1.Compose([v1.RandomResizedCrop(100), v1.RandomHorizontalFlip(), v1.ToTensor()])


def compared(make, epochs=2, seed=0, **ours):
    """What stoker's loader counted, once it has given torch's batches."""
    tallies = []

    def run(kind):
        dataset, arguments = make()
        loader = kind(dataset, **arguments, **(ours if kind is stoker.DataLoader else {}))
        batches = [list(loader) for _ in range(epochs)]
        tallies.extend([ran(loader)] if kind is stoker.DataLoader else [])
        return batches

    assert_as_in_torch(run, seed)
    return tallies[0]


@pytest.fixture(scope="module")
def archives(image_folder, tmp_path_factory):
    folder, paths = tmp_path_factory.mktemp("archives"), sorted(image_folder.glob("*/*"))
    for name, method in (("stored", zipfile.ZIP_STORED), ("deflated", zipfile.ZIP_DEFLATED)):
        with zipfile.ZipFile(folder / f"{name}.zip", "w", method) as archive:
            for number, path in enumerate(paths):
                archive.write(path, f"{number}.jpg")
    for name, mode in (("plain.tar", "w"), ("packed.tgz", "w:gz")):
        with tarfile.open(folder / name, mode) as archive:
            archive.add(folder, "a_folder", recursive=False)
            for number, path in enumerate(paths):
                archive.add(path, f"{number}.jpg")
    (folder / "cut.tar").write_bytes((folder / "plain.tar").read_bytes()[:200_000])
    damaged = bytearray((folder / "stored.zip").read_bytes())
    damaged[3000] ^= 1
    (folder / "damaged.zip").write_bytes(damaged)
    turned, exif = Image.open(paths[0]), Image.Exif()
    exif[0x112] = 6
    turned.save(folder / "turned.jpg", exif=exif)
    time.sleep(SETTLE_SECONDS)
    return folder, len(paths)


@pytest.mark.parametrize(
    "options",
    [
        {"color_jitter": 0.4, "use_prefetcher": True},
        {"auto_augment": "rand-m9-n3-mstd0.5-inc1", "use_prefetcher": True},
        {"auto_augment": "v0", "re_prob": 0.5, "re_mode": "pixel"},
        {"auto_augment": "3a", "train_crop_mode": "rkrc", "scale": (0.8, 1)},
        {"auto_augment": "augmix-m5-w2-d2"},
        {"is_training": False, "crop_mode": "border", "interpolation": "bicubic"},
    ],
)
@pytest.mark.parametrize("workers", [0, 2])
def test_timm(image_folder, options, workers):
    data = pytest.importorskip("timm.data")

    training = {"is_training": True, "interpolation": "random"}

    def make():
        transform = data.create_transform(112, **training | options)
        collate = data.loader.fast_collate if options.get("use_prefetcher") else None
        dataset = data.ImageDataset(str(image_folder), transform=transform)
        arguments = {"batch_size": 4, "shuffle": True, "collate_fn": collate}
        return dataset, arguments | {"num_workers": workers}

    tally = compared(make)
    assert tally[Event.FUSED_EDIT] > 20 and tally[Event.FUSED_CALL] and not tally.reasons


@pytest.mark.parametrize(("in_table", "cache"), [(True, True), (False, True), (True, False)])
def test_hugging_face_images_are_decoded_by_the_crop(image_folder, archives, in_table, cache):
    datasets = pytest.importorskip("datasets")
    paths = [*sorted(image_folder.glob("*/0*.jpg")), archives[0] / "turned.jpg"] * 2
    cells = [{"bytes": p.read_bytes() if in_table else None, "path": str(p)} for p in paths]
    table = datasets.Dataset.from_dict({"image": cells}).cast_column("image", datasets.Image())

    def transform(batch):
        return batch | {"pixels": [RECIPE(image.convert("RGB")) for image in batch["image"]]}

    def collate(samples):
        return torch.stack([sample["pixels"] for sample in samples])

    arguments = {"batch_size": 16, "collate_fn": collate}
    tally = compared(lambda: (table.with_transform(transform), arguments), cache=cache)
    assert tally[Event.KERNEL_DECODE] and tally[Event.PILLOW_DECODE] <= 1


@pytest.mark.parametrize("name", ["stored.zip", "deflated.zip", "plain.tar", "packed.tgz"])
def test_members_of_archives(archives, name):
    folder, count = archives
    is_zip = name.endswith("zip")
    with (zipfile.ZipFile if is_zip else tarfile.open)(folder / name) as archive:

        def sample(index):
            with (archive.open if is_zip else archive.extractfile)(f"{index}.jpg") as file:
                image = ImageOps.exif_transpose(Image.open(file)).convert("RGB")
            return RECIPE(image)

        tally = compared(lambda: (Calls(sample, count), {"batch_size": 4}))
    assert (tally[Event.CACHE_HIT] >= count - 2) == (name != "packed.tgz")


def test_a_damaged_member_raises_as_in_torch(archives):
    with zipfile.ZipFile(archives[0] / "damaged.zip") as archive:
        dataset = Calls(lambda _: RECIPE(Image.open(archive.open("0.jpg")).convert("RGB")), 1)
        for kind in (torch.utils.data.DataLoader, stoker.DataLoader, stoker.DataLoader):
            with pytest.raises(zipfile.BadZipFile):
                list(kind(dataset))


@pytest.mark.parametrize("name", ["plain.tar", "packed.tgz", "cut.tar"])
def test_webdataset(archives, name, monkeypatch):
    wds = pytest.importorskip("webdataset")
    monkeypatch.setattr(shards, "_Indexed", indexed := mock.Mock(wraps=shards._Indexed))

    def make():
        shard = wds.WebDataset(
            str(archives[0] / name), shardshuffle=False, handler=wds.ignore_and_continue
        )
        stream = shard.decode("pil").shuffle(5, seed=1).to_tuple("jpg", "__key__")
        return stream.map_tuple(RECIPE, str).batched(4), {"batch_size": None}

    tally = compared(make, epochs=3)
    assert tally[Event.CACHE_HIT] and tally[Event.FUSED_CALL]
    assert indexed.call_count == (2 if name == "plain.tar" else 0)


def test_many_loaded_images_hold_few_descriptors(image_folder):
    path, counts = image_folder / "class0" / "00000.jpg", []

    def sample(_):
        images = [Image.open(path).convert("RGB") for _ in range(200)]
        counts.append(len(os.listdir("/proc/self/fd")))
        return RECIPE(images[0]), RECIPE(images[-1])

    compared(lambda: (Calls(sample, 1), {}))
    assert max(counts) - min(counts) < 100


@pytest.mark.parametrize("dtype", [torch.float32, torch.int64])
def test_detection(dtype):
    steps = [v2.RandomZoomOut(), v2.RandomIoUCrop(), v2.SanitizeBoundingBoxes(), v2.ToPureTensor()]
    pipeline = v2.Compose(steps)

    def sample(index):
        count = random.randint(1, 6)
        starts = torch.rand(count, 2) * 30
        boxes = torch.cat([starts, starts + torch.rand(count, 2) * 30], 1).to(dtype)
        target = {
            "boxes": tv_tensors.BoundingBoxes(boxes, format="XYXY", canvas_size=(60, 70)),
            "masks": tv_tensors.Mask(torch.randint(2, (count, 60, 70), dtype=torch.uint8)),
            "labels": torch.arange(count),
        }
        image, target = pipeline(torch.randint(256, (3, 60, 70), dtype=torch.uint8), target)
        return image.clone(), target

    tally = compared(lambda: (Calls(sample, 40), {"batch_size": 4, "collate_fn": list}), epochs=1)
    assert tally[Event.FUSED_CALL] >= 39


def test_bytes_that_are_edited_after_loading(image_folder):
    content = (image_folder / "class0" / "00000.jpg").read_bytes()

    def sample(_):
        image = Image.open(file := io.BytesIO(content))
        image.load()
        file.getbuffer()[1000:2000] = bytes(1000)
        return RECIPE(image)

    compared(lambda: (Calls(sample, 2), {}))


def test_a_collate_fn_builds_its_large_tensors_in_the_loaders_buffers():
    def collate(samples):
        made = torch.stack(samples), torch.zeros(2, 300, 300), torch.zeros(2)
        return [tensor.untyped_storage().resizable() for tensor in made]

    loader = stoker.DataLoader(Calls(lambda _: torch.ones(300, 300), 2), 2, collate_fn=collate)
    assert list(loader) == [[False, False, True]]
