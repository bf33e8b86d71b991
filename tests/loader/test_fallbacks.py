"""A fast path says when it is not taken, and honours what a program has changed in a library."""

import os
import sys
from collections import Counter

import pytest
import torch
from PIL import Image
from same_batches import assert_as_in_torch, assert_read_whole, ran
from torch.utils import data
from torchvision import transforms as v1
from torchvision import tv_tensors
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2
from toy_data import Calls

import stoker
from stoker import fallback, spot_checks
from stoker.decoding import sources
from stoker.fallback import Event
from stoker.transforms import program

V1 = v1.Compose([v1.RandomResizedCrop(32), v1.RandomHorizontalFlip(), v1.ToTensor()])
V2 = v2.Compose([v2.Resize((32, 32)), v2.ToImage(), v2.ToDtype(torch.float32, scale=True)])


@pytest.fixture(autouse=True)
def new_process(monkeypatch):
    monkeypatch.setattr(fallback, "_warned", set())
    monkeypatch.setattr(spot_checks, "_samples_left", Counter())
    monkeypatch.setattr(spot_checks, "_turned_off", {})


def folder(root, steps, own_code=False):
    dataset = ImageFolder(root, steps)
    return Calls(dataset.__getitem__) if own_code else dataset


def explained(loader):
    return " ".join(loader.explain().split())


def broken(*_):
    raise ZeroDivisionError("planted")


@pytest.mark.parametrize("workers", [0, 2, "auto"])
@pytest.mark.parametrize("where", [(sources.Files, "read"), (program.Program, "load")])
def test_a_failure_that_nobody_foresaw(image_folder, monkeypatch, workers, where):
    monkeypatch.setattr(*where, broken)
    dataset = folder(image_folder, V2)
    with pytest.raises(RuntimeError, match=r"STOKER_STRICT.*planted"):
        list(stoker.DataLoader(dataset, 4, num_workers=workers))
    monkeypatch.delenv("STOKER_STRICT")
    loader = stoker.DataLoader(dataset, 4, num_workers=workers)
    with pytest.warns(UserWarning, match="planted") as warned:
        got = [images for _ in range(2) for images, _ in loader]
    messages = [str(w.message) for w in warned if w.category is UserWarning]
    assert len(set(messages)) == len(messages)
    assert torch.equal(torch.cat(got), torch.stack([image for image, _ in dataset] * 2))
    assert not ran(loader)[Event.WHOLE_BATCH]
    assert "planted" in explained(loader) and "whole batches" not in explained(loader)


def test_explain_reports_the_plan_that_the_workers_made():
    def swap(_):
        dataset = data.get_worker_info().dataset
        dataset.tensors = (Calls(int, 8),)

    dataset = data.TensorDataset(torch.zeros(8))
    loader = stoker.DataLoader(dataset, 2, num_workers=1, worker_init_fn=swap)
    assert "whole batches" in explained(loader)
    list(loader)
    assert "whole batches" not in explained(loader) and "sample by sample: 4" in explained(loader)


def test_workers_read_whole_batches_after_a_worker_init_fn():
    loader = stoker.DataLoader(
        data.TensorDataset(torch.zeros(8)), 2, num_workers=1, worker_init_fn=abs
    )
    list(loader)
    assert_read_whole(loader)
    assert "batches read whole: 4" in explained(loader)


def negated(real):
    return lambda *args, **kwargs: -real(*args, **kwargs)


def mirrored(real):
    return lambda *args, **kwargs: real(*args, **kwargs).transpose(Image.Transpose.FLIP_TOP_BOTTOM)


REPLACED = {
    "to_tensor": (V1, v1.functional, "to_tensor", negated),
    "a transform": (V1, v1.ToTensor, "__call__", negated),
    "Compose": (V1, v1.Compose, "__call__", negated),
    "a kernel": (V1, sys.modules["torchvision.transforms._functional_pil"], "resize", mirrored),
    "v2": (
        V2,
        v2.functional._geometry,
        "_compute_resized_output_size",
        lambda _: lambda *_, **__: [9, 9],
    ),
    "resize": (V2, Image.Image, "resize", mirrored),
    "convert": (V1, Image.Image, "convert", mirrored),
}


@pytest.mark.parametrize("own_code", [False, True])
@pytest.mark.parametrize("name", REPLACED)
def test_a_replaced_function_counts_from_the_next_batch(image_folder, name, own_code):
    steps, owner, attribute, change = REPLACED[name]

    def run(kind):
        loader = kind(folder(image_folder, steps, own_code), 4)
        batches = iter(loader)
        seen = [next(batches)]
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(owner, attribute, change(getattr(owner, attribute)))
            seen += [*batches, *loader]
        run.loader = kind(folder(image_folder, steps, own_code), 4)
        return seen, list(run.loader)

    assert_as_in_torch(run)
    assert ran(run.loader)[Event.FUSED_CALL if own_code else Event.WHOLE_BATCH]


@pytest.mark.parametrize("own_code", [False, True])
def test_a_result_that_differs_from_torchvisions_is_not_used(image_folder, monkeypatch, own_code):
    monkeypatch.delenv("STOKER_STRICT")
    monkeypatch.setattr(v1.functional, "hflip", v1.functional.vflip)  # Both are torchvision's own.
    steps = v1.Compose([v1.Resize((32, 32)), v1.RandomHorizontalFlip(1), v1.ToTensor()])
    with pytest.warns(UserWarning, match="pixels differ by"):
        assert_as_in_torch(lambda kind: list(kind(folder(image_folder, steps, own_code), 4)))


@pytest.mark.parametrize("own_code", [False, True])
def test_the_cache_heeds_pillows_limit(image_folder, monkeypatch, own_code):
    loader = stoker.DataLoader(folder(image_folder, V2, own_code), 4)
    list(loader), list(loader)
    assert ran(loader)[Event.CACHE_HIT] >= 15
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 1000)
    with pytest.raises(Image.DecompressionBombError):
        list(loader)


@pytest.mark.parametrize(
    "first", [v1.RandomHorizontalFlip(0), v1.RandomApply([V1.transforms[0]], 0)]
)
def test_a_step_that_does_nothing_passes_its_input_on(image_folder, first):
    paths = sorted(image_folder.glob("*/0*"))
    steps = v1.Compose([first, lambda image: os.path.basename(image.filename)])
    assert_as_in_torch(lambda kind: list(kind(Calls(lambda i: steps(Image.open(paths[i])), 4), 2)))


def test_an_image_that_a_kernel_is_unsure_of_goes_the_ordinary_way():
    images = torch.randint(
        256, (60, 3, 400, 400), dtype=torch.uint8, generator=torch.manual_seed(0)
    )
    steps = v2.Compose(
        [
            v2.ColorJitter(contrast=(0.1, 0.3)),
            v2.CenterCrop(40),
            v2.ToDtype(torch.float32, scale=True),
        ]
    )

    def run(kind):
        run.loader = kind(Calls(lambda index: steps(images[index % 60]).contiguous(), 240), 8)
        return list(run.loader)

    assert_as_in_torch(run)
    assert any("adds floats" in reason for reason in ran(run.loader).reasons)


def test_batches_stay_tv_tensors_if_the_program_asks(image_folder):
    dataset = ImageFolder(image_folder, v2.Compose([v2.Resize((8, 8)), v2.ToImage()]))
    with tv_tensors.set_return_type("TVTensor"):
        assert type(next(iter(stoker.DataLoader(dataset, 2)))[0]) is tv_tensors.Image
