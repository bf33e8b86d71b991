import os
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, get_worker_info
from toy_data import Calls, Stream, slowly

import stoker


@pytest.fixture(autouse=True)
def short_trials(monkeypatch):
    monkeypatch.setattr("stoker.tuning.search.TRIAL_SECONDS", 0.1)


def test_blocking_reads_get_workers_and_the_loader_is_untouched():
    loader, state = DataLoader(Calls(slowly(0.02), 4000), 4, shuffle=True), torch.get_rng_state()
    result = stoker.tune(loader, step=0.02)
    assert result.best["num_workers"] >= 3 and result.speedup > 1
    assert DataLoader(loader.dataset, **result.best).num_workers == result.best["num_workers"]
    assert loader.num_workers == 0 and torch.equal(torch.get_rng_state(), state)
    assert "DataLoader(..., num_workers=" in result.summary()


def test_a_stream_that_does_not_split_itself_gets_one_reader():
    result = stoker.tune(DataLoader(Stream(9999, split=False), collate_fn=slowly(0.01)))
    assert result.best["num_workers"] <= 1 and "split itself" in result.notes[0]


def test_a_held_generator_is_not_copied_into_workers():
    rng = np.random.default_rng(0)
    best = stoker.tune(DataLoader(Calls(lambda _: slowly(0.01)(rng.random()), 999)), step=0.01).best
    assert best["num_workers"] == 0 or (best["num_workers"], best["persistent_workers"]) == (
        1,
        True,
    )


@pytest.mark.parametrize(
    "arguments",
    [
        {"num_workers": range(10**12)},
        {"num_workers": [100_000]},
        {"n_batches": 10**12},
        {"grid": {name: range(1000) for name in "abcd"}},
    ],
)
def test_work_past_the_limits_is_refused(arguments):
    with pytest.raises(stoker.StokerError, match=r"from|give 1 to"):
        stoker.bench(DataLoader(range(9)), **arguments)


def test_slow_batches_are_timed_for_one_round(monkeypatch):
    monkeypatch.setattr("stoker.tuning.trial.LONG_SECONDS", 0.1)
    monkeypatch.setattr("stoker.api.bench.USUAL_SECONDS", 0.1)
    trials = stoker.bench(DataLoader(Calls(slowly(0.2), 999)), [0, 2]).trials
    assert [trial.batches for trial in trials] == [1, 2]
    assert trials[1].mean_batch_time > 0.05


def test_a_crash_costs_one_trial():
    dataset = Calls(lambda index: (get_worker_info() and os._exit(1)) or index, 99)
    result = stoker.bench(DataLoader(dataset), [0, 1], 5)
    assert [bool(trial.error) for trial in result.trials] == [False, True]
    assert result.best == {"num_workers": 0}


def test_prefetched_batches_do_not_flatter():
    def make(num_workers, seconds):
        options = {"num_workers": num_workers, "prefetch_factor": 8}
        return SimpleNamespace(train=DataLoader(Calls(slowly(seconds), 999), **options))

    (trial,) = stoker.bench(make, [4], n_batches=16, seconds=0.04).trials
    assert trial.mean_batch_time > 0.007 and trial.peak_memory > 0
