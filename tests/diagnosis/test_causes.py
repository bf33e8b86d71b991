"""Causes that are planted with sleeps and allocations, which any machine shows alike."""

import ctypes
import gc
import time
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils.data import (
    ConcatDataset,
    DataLoader,
    Dataset,
    IterableDataset,
    SubsetRandomSampler,
)
from torchvision.transforms import Compose
from toy_data import Calls, Noisy, slowly

import stoker
from stoker.diagnosis.run import diagnose
from stoker.report import saved

SEEN = {}


@cache
def scene(index):
    return np.ones(500_000)


def findings_of(loop):
    # A leak would first fill the memory that earlier tests have freed, and so not show.
    gc.collect(), ctypes.CDLL(None).malloc_trim(0)
    with stoker.profile(quiet=True) as result:
        loop()
    assert not result.failures
    return {finding.kind: finding for finding in reversed(result.findings)}


class Dawdle:
    def __call__(self, value):
        return slowly(0.02)(value)


class LoadImage(Dawdle):
    pass


class Wrapper:
    def __init__(self, pipeline):
        self.pipeline = pipeline

    def __call__(self, value):
        return self.pipeline(value)


class Hoard(Dataset):
    def __init__(self):
        self.history = []

    def __len__(self):
        return 40

    def __getitem__(self, index):
        self.history.append(np.ones(500_000))
        return index


def test_the_slow_step_is_named_and_not_the_pipeline_around_it():
    pipeline = Compose([int, Wrapper(Compose([int, Dawdle()]))])
    found = findings_of(lambda: list(DataLoader(Calls(pipeline))))
    assert "Dawdle" in found["slow-transform"].where


def test_a_step_is_found_in_a_pipeline_of_the_users_own():
    found = findings_of(lambda: list(DataLoader(Calls(Wrapper(Dawdle())))))
    assert "Dawdle" in found["slow-transform"].where


def test_no_gain_is_predicted_for_a_prefetching_thread():
    with ThreadPoolExecutor() as pool:
        found = findings_of(lambda: pool.submit(list, DataLoader(Calls(slowly(0.02)))).result())
    assert found["slow-read"].predicted_speedup is None


def test_a_step_that_loads_is_a_read():
    found = findings_of(lambda: list(DataLoader(Calls(Compose([LoadImage()])))))
    assert "slow-read" in found and "slow-transform" not in found


def test_a_lone_pause_is_no_outlier():
    def fetch(index):
        if index % 500 == 0:
            time.sleep(0.05 if index == 1500 else 0.002)
        return index

    found = findings_of(lambda: list(DataLoader(Calls(fetch, 100_000), 1000)))
    assert found and "slow-outliers" not in found


def test_a_leak_in_the_dataset_is_put_down_to_its_line():
    leak = findings_of(lambda: list(DataLoader(Hoard(), num_workers=1)))["memory-leak"]
    assert leak.details.source == "self.history.append(np.ones(500_000))"
    assert leak.where.endswith("Hoard.__getitem__ dataset.history")


def test_a_leak_in_a_global_is_put_down_to_its_line():
    def remember(index):
        SEEN[index] = np.ones(500_000)
        return index

    for function, source in ((remember, "SEEN[index] ="), (lambda i: len(scene(i)), "@cache")):
        loader = DataLoader(Calls(function, 40), num_workers=1)
        leak = findings_of(partial(list, loader))["memory-leak"]
        assert leak.details.source.startswith(source)
        assert ("maxsize=" in leak.fix) == (source == "@cache")
    assert leak.where.endswith(" scene") and not leak.where.endswith("scene scene")


def test_a_leak_in_the_loop_is_put_down_to_its_line():
    means, kept = [], []

    def loop():
        for images in DataLoader(Calls(lambda _: torch.ones(10**6), 20), num_workers=1):
            means.append(images[0, 0].item())
            kept.append(images)

    assert findings_of(loop)["memory-leak"].details.source == "kept.append(images)"


def test_workers_are_not_told_to_persist_in_loaders_that_do_not():
    def loop():
        for _ in range(4):
            list(DataLoader(range(3), num_workers=1, worker_init_fn=slowly(0.1)))

    assert "Each pass has a new loader" in findings_of(loop)["slow-startup"].fix


@pytest.mark.parametrize(
    ("cores", "warned"), [(4, []), (0.5, ["slow-dataset-code"])], ids=["shared", "too few"]
)
def test_a_wait_that_other_programs_cause_is_not_put_down_to_the_code(cores, warned):
    """A saved record, with figures from a worker that waited for a core half of the time."""
    record = saved.read(next((Path(__file__).parents[1] / "report/saved/records-1").iterdir()))
    loader, record["cores"] = record.loaders[0], cores
    loader.series.wait["total"], loader.series.step["total"] = 0.6, 0.6
    loader.overheads.update(first_batch=0.05, shutdown=0.0, receiving=0.012)
    loader.work.update(affinity=[], stacks=[[frames, 1, 0] for frames, *_ in loader.work.stacks])
    loader.work.totals.update(wall=1.2, probed_wall=1.2, scheduled_wall=1.2, first_wall=0.1)
    loader.work.totals.update(cpu=0.6, queued=0.6, helper_cpu=0.0)
    found = diagnose([record])["findings"]
    assert [finding.kind for finding in found if finding.severity == "warning"] == warned
    assert any("Other programs" in finding.fix for finding in found) == (not warned)


def test_a_generator_is_found_among_very_many_datasets():
    dataset = ConcatDataset([Hoard() for _ in range(30_000)] + [Noisy()] * 30_000)
    loader = DataLoader(
        dataset,
        4,
        sampler=SubsetRandomSampler(range(len(dataset) - 16, len(dataset))),
        num_workers=2,
    )
    assert "rng" in findings_of(lambda: list(loader))["repeated-randomness"].where


class Store:
    def __init__(self, most=None):
        self.items, self.recent, self.most = {}, [], most

    def open(self, index):
        self.items[index] = open(__file__), np.ones(300_000)  # noqa: SIM115

    def remember(self):
        self.recent.append(np.ones(500_000))
        if len(self.recent) > self.most:
            self.recent.pop(0)


STORE, RING = Store(), Store(1000)


def look_up(index):
    STORE.open(index)
    return index


def test_a_leak_in_a_global_object_is_put_down_to_its_line_with_its_files():
    loader = DataLoader(Calls(lambda index: look_up(index), 48), num_workers=1)
    leak = findings_of(partial(list, loader))["memory-leak"]
    assert leak.where.endswith("Store.open STORE.items") and leak.severity == "warning"
    assert leak.details.source.startswith("self.items[index] =") and leak.details.open_files >= 48


def test_a_capped_buffer_gets_no_forecast():
    loader = DataLoader(Calls(lambda _: RING.remember() or 0, 40), num_workers=1)
    leak = findings_of(partial(list, loader))["memory-leak"]
    assert leak.severity == "note" and "capped" in leak.evidence
    assert leak.details.seconds_left is None


def test_growth_that_levels_off_gets_no_forecast():
    dataset = Calls(lambda index: len(scene(index % 30)), 120)
    leak = findings_of(partial(list, DataLoader(dataset, num_workers=1)))["memory-leak"]
    assert leak.severity == "note" and "levelled off" in leak.evidence


def test_a_leak_has_not_levelled_off_because_its_loop_is_over():
    dataset = Calls(lambda _: dataset.kept.append(np.ones(400_000)) or time.sleep(0.03) or 0, 50)
    dataset.kept = []

    def loop():
        list(DataLoader(dataset))
        list(DataLoader(Calls(lambda _: time.sleep(0.02) or 0, 40)))

    leak = findings_of(loop)["memory-leak"]
    assert leak.severity == "warning" and "levelled" not in leak.evidence


def test_a_batch_that_cannot_be_pickled_is_named_while_it_hangs(capsys):
    def collate(samples):
        return {"x": torch.ones(2), "meta": [0, {"names": (name for name in "ab")}]}

    def loop():
        with pytest.raises(RuntimeError, match="timed out"):
            list(DataLoader(range(4), num_workers=1, collate_fn=collate, timeout=2))

    found = findings_of(loop)
    assert list(found) == ["worker-hang"] and found["worker-hang"].where.endswith(" collate")
    assert "can't pickle batch['meta'][1]['names'], a generator" in capsys.readouterr().err
    assert found["worker-hang"].details.field == "batch['meta'][1]['names']"


def test_persistent_workers_are_not_said_to_start_again():
    class Filling(IterableDataset):
        def __iter__(self):
            time.sleep(0.15)
            yield from range(4)

    loader = DataLoader(Filling(), num_workers=1, persistent_workers=True)
    found = findings_of(lambda: [list(loader) for _ in range(5)])
    assert not any("started 5 times" in finding.evidence for finding in found.values())


def burn(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        pass


class Model(torch.nn.Module):
    def forward(self):
        burn(0.05)


def test_python_in_the_step_is_named_unless_it_is_the_model():
    @torch.no_grad()
    def score():
        burn(0.05)

    def train(step):
        for _ in DataLoader(range(12)):
            step()

    with stoker.profile(quiet=True) as result:
        train(score)
    (finding,) = result.findings
    assert finding.kind == "slow-step" and finding.where.endswith(" burn")
    assert [place.split()[1] for place in finding.details.path] == ["train", "score", "burn"]
    assert "The loader is fine" in result.summary()
    assert not findings_of(partial(train, Model()))
    assert not findings_of(partial(train, partial(time.sleep, 0.04)))


def test_what_follows_a_break_is_no_step():
    def loop():
        for number, _ in enumerate(DataLoader(range(12))):
            if number == 3:
                break
        burn(0.4)

    assert not findings_of(loop)
