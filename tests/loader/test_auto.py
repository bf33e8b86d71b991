"""When `num_workers="auto"` does without workers for a short epoch."""

import os
import time

import pytest
from toy_data import flat

import stoker
from stoker.loader import limits
from stoker.loader.workers.pool import WorkerPool


@pytest.fixture(autouse=True)
def slow_starts(monkeypatch):
    start = WorkerPool.start_worker
    monkeypatch.setattr(WorkerPool, "start_worker", lambda pool: time.sleep(0.1) or start(pool))
    monkeypatch.setattr(limits, "AUTO_SHORT_EPOCH_SECONDS", 0.2)


class Pids:
    pause, file = 0.0, None

    def __init__(self, path=None):
        self.path = path

    def __len__(self):
        return 4

    def __getitem__(self, index):
        time.sleep(self.pause)
        if self.path and self.file is None:
            self.file = open(self.path)  # noqa: SIM115
        return os.getpid()


def made_here(loader):
    return [pid == os.getpid() for pid in flat(loader)]


def test_a_short_epoch_starts_no_workers_until_it_grows():
    loader = stoker.DataLoader(dataset := Pids(), num_workers="auto")
    assert made_here(loader) == [False] * 4
    assert made_here(loader) == [True] * 4
    dataset.pause = 0.3
    assert made_here(loader) == [True, False, False, False]


def test_a_dataset_that_keeps_a_file_open_stays_in_workers():
    loader = stoker.DataLoader(Pids(__file__), num_workers="auto")
    assert made_here(loader) == made_here(loader) == [False] * 4


def test_workers_that_persist_stay():
    loader = stoker.DataLoader(Pids(), num_workers="auto", persistent_workers=True)
    assert made_here(loader) == made_here(loader) == [False] * 4
