"""Stand-ins are left out where they only cost, unless that could change a value."""

import time

import numpy as np
import pytest
from PIL import Image
from same_batches import assert_as_in_torch, ran
from torchvision import transforms
from toy_data import Calls

import stoker
from stoker.fallback import Event
from stoker.loader.planning import stand_ins, trials

PIXELS = np.random.default_rng(0).integers(0, 256, (16, 16, 3), np.uint8)


@pytest.fixture(autouse=True)
def slow_stand_ins(no_trials, monkeypatch):
    load = stand_ins.lazy_images.load_pending
    monkeypatch.setattr(stand_ins.lazy_images, "load_pending", lambda: time.sleep(0.03) or load())
    monkeypatch.setattr(stand_ins, "CHEAP_FETCH_SECONDS", 10.0)
    monkeypatch.setattr(trials, "FIRST_WAIT", 4)


def transformed(source, *steps):
    dataset = Calls(lambda index: dataset.steps(source(index)), 20)
    dataset.steps = transforms.Compose([transforms.RandomCrop(12), *steps])
    return dataset


def counts(dataset):
    list(loader := stoker.DataLoader(dataset))
    return ran(loader)[Event.FUSED_CALL], ran(loader)[Event.LIBRARY_FETCH]


def test_tiny_samples_are_left_to_the_library_with_the_same_draws():
    dataset = transformed(lambda _: Image.fromarray(PIXELS), transforms.ToTensor())
    assert_as_in_torch(lambda kind: list(kind(dataset)))
    assert counts(dataset)[1] == 16


def test_approximate_work_is_never_switched():
    steps = transforms.GaussianBlur(3), transforms.ToTensor()
    dataset = transformed(lambda _: Image.fromarray(PIXELS), *steps)
    fused, left = counts(dataset)
    assert fused >= 20 and not left


def test_cached_work_is_never_switched(image_folder):
    path = image_folder / "class2" / "small.png"
    dataset = transformed(lambda _: Image.open(path).convert("RGB"), transforms.ToTensor())
    fused, left = counts(dataset)
    assert fused >= 20 and not left


def test_a_slow_trial_ends_at_once_and_is_repeated_later():
    timer, tried = trials.Trials(), []
    for number in range(30):
        tried += [] if timer.stands_in else [number]
        timer.note(1.0 if timer.stands_in else 2.0)
    assert tried == [4, 21]
