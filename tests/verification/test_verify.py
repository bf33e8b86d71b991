"""`stoker.verify`, on loaders that agree, that differ, and that can't be compared."""

import itertools
import os
import random
import time

import numpy as np
import pytest
import torch
from commands import measured, script
from torch.utils.data import DataLoader, Dataset, TensorDataset
from torchvision import datasets, transforms

import stoker
from stoker.inspection.generators import GLOBAL_GENERATORS, fingerprint
from stoker.loader.iterator import Batches
from stoker.verification import recording, timing


@pytest.fixture(autouse=True)
def short_runs(monkeypatch):
    monkeypatch.setattr(timing, "TIMED_SECONDS", 0.05)
    monkeypatch.setattr(recording, "PASS_STEPS", 12)


class Samples(Dataset):
    def __init__(self, sample=lambda i: (torch.rand(2), i), size=8):
        self.sample, self.size, self.fetches = sample, size, 0

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        self.fetches += 1
        return self.sample(index)


def failing(error, at=(3,)):
    def sample(index):
        if index in at:
            raise error
        return index

    return Samples(sample)


def exceptions(result):
    return [each.kind for each in result.loaders[0].exceptions]


def plant(monkeypatch, fault):
    """From the seventh batch of a process on, stoker's engine gives `fault(batch)`."""
    take, taken = Batches._take, itertools.count()

    def faulty(self):
        batch = take(self)
        return fault(batch) if next(taken) >= 6 else batch

    monkeypatch.setattr(Batches, "_take", faulty)


def test_same_batches_are_timed_and_the_caller_is_left_as_it_was(tmp_path):
    dataset = Samples(lambda i: (random.random(), np.random.rand(), torch.rand(2)))
    generator = torch.Generator()
    loader = stoker.DataLoader(dataset, 2, True, generator=generator)
    generators = [*GLOBAL_GENERATORS, generator]
    before = list(map(fingerprint, generators)), dict(vars(loader))
    result = stoker.verify(loader)
    assert (list(map(fingerprint, generators)), vars(loader)) == before and not dataset.fetches
    assert result.same is True and result.speedup > 0 and result.cold_speedup > 0
    assert result.loaders[0].compared == {"cold": 4, "cached": 4} and not exceptions(result)
    text = result.summary()
    assert text.startswith("stoker gives torch's batches.") and "Your code runs" in text
    assert max(map(len, text.splitlines())) <= 80 and "iframe" in result._repr_html_()
    result.save(tmp_path / "out.json")
    assert stoker.load(tmp_path / "out.json").summary() == text


def test_an_endless_sampler_is_repeated_from_the_cache(image_folder):
    steps = [transforms.RandomResizedCrop(32), transforms.ToTensor()]
    dataset = datasets.ImageFolder(image_folder, transforms.Compose(steps))
    endless = torch.utils.data.RandomSampler(dataset, True, 10**15)
    result = stoker.verify(DataLoader(dataset, 1, sampler=endless), seconds=150)
    assert result.same is True and result.loaders[0].whole_epoch is False
    assert "cache hits" in " ".join(result.loaders[0].explanation)


@pytest.mark.parametrize(
    ("fault", "field", "how"),
    [
        (lambda batch: [batch[0], batch[1] + 1], "batch[1]", "2 of 2 values differ"),
        (lambda batch: [batch[0].double(), batch[1]], "batch[0]", "dtype"),
        (lambda batch: 1 / 0, "batch", "stoker raises ZeroDivisionError"),
        (lambda batch: next(iter(())), "batch", "stoker ends the epoch"),
        (lambda batch: os._exit(3), "batch", "status 3"),
    ],
)
def test_a_planted_fault_is_found(monkeypatch, fault, field, how):
    plant(monkeypatch, fault)
    result = stoker.verify(DataLoader(Samples(), 2, num_workers=int(how == "dtype")))
    assert result.same is False and how in result.difference.how
    assert result.difference.items() >= {"epoch": "cached", "batch": 2, "field": field}.items()
    assert result.summary().startswith("stoker's batches differ")


def test_a_fault_under_auto_is_not_put_down_to_its_seeding(monkeypatch):
    take = Batches._take
    monkeypatch.setattr(Batches, "_take", lambda self: take(self) + self._epoch.settings.auto)
    assert stoker.verify(stoker.DataLoader(Samples(int), 2, num_workers="auto")).same is False


class OwnIterator(DataLoader):
    def _get_iterator(self):
        return iter([1])


@pytest.mark.parametrize(
    ("loader", "reason"),
    [
        (DataLoader(Samples(lambda i: os.urandom(8))), "doesn't repeat"),
        (DataLoader(Samples(size=0)), "empty"),
        (DataLoader(failing(KeyError("gone"), range(8))), "KeyError"),
        (DataLoader(Samples(lambda i: os._exit(3))), "status 3"),
        (DataLoader(Samples(lambda i: time.sleep(600))), "hangs"),
        (DataLoader(Samples(), collate_fn=lambda samples: None), "no values"),
        (OwnIterator(Samples()), "iterator of its own"),
    ],
)
def test_no_verdict_without_a_comparison(loader, reason):
    result = stoker.verify(loader, seconds=3 if reason == "hangs" else None)
    assert result.same is None and reason in result.reason and result.difference is None
    assert result.summary().startswith("No verdict")


def test_the_addresses_that_monai_records_are_not_compared():
    monai = pytest.importorskip("monai")

    def sample(index):
        flips = [monai.transforms.Flip(0) for _ in range(random.SystemRandom().randint(1, 50))]
        return flips[-1](monai.data.MetaTensor(torch.rand(1, 2, 2)))

    assert stoker.verify(DataLoader(Samples(sample, 4), 2)).same is True


def test_slow_batches_that_are_slow_to_store_are_timed_in_the_time_left(monkeypatch):
    for name, value in {"TIMED_SECONDS": 0, "TIMING_COST": 1e9, "STORING_SHARE": 0}.items():
        monkeypatch.setattr(timing, name, value)
    result = stoker.verify(DataLoader(Samples(size=2), 2, num_workers=1))
    assert result.same and result.speedup and result.cold_speedup


def test_a_hang_on_stoker_is_not_same(monkeypatch):
    plant(monkeypatch, lambda batch: time.sleep(600))
    result = stoker.verify(DataLoader(Samples(), 2), seconds=3)
    assert result.same is None and result.speedup is None


def test_the_comparison_goes_on_after_an_error():
    result = stoker.verify(DataLoader(failing(KeyError("gone")), 2, num_workers=1))
    assert result.same is True and result.loaders[0].compared.cold == 3


def holding_a_generator():
    generator = np.random.default_rng(0)
    return Samples(lambda i: generator.random())


def mixed_dtypes(index):
    return torch.tensor(300) if index % 2 else torch.tensor(1, dtype=torch.uint8)


@pytest.mark.parametrize(
    ("kind", "dataset", "options"),
    [
        ("held-generator", holding_a_generator(), {"shuffle": True, "num_workers": 2}),
        ("auto-workers", Samples(), {"num_workers": "auto"}),
        ("out-of-order", Samples(), {"num_workers": 2, "in_order": False}),
        ("skipped-samples", failing(OSError()), {"on_error": "skip"}),
        ("promoted-dtypes", Samples(mixed_dtypes), {"num_workers": 1}),
        ("stop-iteration", failing(StopIteration()), {}),
    ],
)
def test_exceptions_are_allowed_for_and_named(kind, dataset, options):
    result = stoker.verify(stoker.DataLoader(dataset, 2, **options))
    assert result.same is True and exceptions(result) == [kind]


def test_a_factory_is_called_and_bad_arguments_are_refused():
    dataset = TensorDataset(torch.arange(8))
    result = stoker.verify(lambda num_workers: {"val": dataset, "train": DataLoader(dataset)})
    assert result.same is True and [each.compared.cold for each in result.loaders] == [8, 1]
    for arguments in [(3,), (dataset, 0), (dataset, "1")]:
        with pytest.raises(stoker.StokerError):
            stoker.verify(*arguments)


def test_the_command_covers_each_loader_of_a_script(tmp_path):
    text = """
        from stoker.loader.iterator import Batches
        take = Batches._take
        Batches._take = lambda self: [x + (len(x) == 3) for x in take(self)]
        train = DataLoader(TensorDataset(torch.arange(8)), 2, shuffle=True)
        val = DataLoader(TensorDataset(torch.arange(9)), 3)
        for batch in train:
            open("checkpoint", "w")
    """
    name = script(tmp_path, text)
    done, data = measured(tmp_path, "verify", "--html", "out.html", name, "--user", "hidden")
    assert done.returncode == 1 and [each["same"] for each in data["loaders"]] == [True, False]
    assert "hidden" not in done.stdout + str(data) + (tmp_path / "out.html").read_text()
    assert data["target"] == name and not (tmp_path / "checkpoint").exists()
