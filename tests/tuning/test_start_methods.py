"""Trials and checks where workers are not forked, and where nothing can be."""

import os
import subprocess
import sys

import pytest
from commands import script
from torch.utils.data import DataLoader, get_worker_info
from toy_data import Calls, slowly

import stoker


def python(folder, text):
    done = subprocess.run(
        [sys.executable, script(folder, text)], cwd=folder, capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, ""), done.stderr
    return done.stdout.splitlines()


def test_trials_after_the_script_has_used_its_fork_server(tmp_path):
    text = """
    import multiprocessing, stoker

    if __name__ == "__main__":
        multiprocessing.set_start_method("forkserver")
        list(loader := DataLoader(range(64), 4, num_workers=1))
        print(stoker.bench(loader, [1], 5).notes)
    """
    assert python(tmp_path, text) == ["[]"]


def test_workers_never_run_a_script_that_has_no_guard(tmp_path):
    text = """
    import stoker
    multiprocessing.set_start_method("spawn", force=True)
    print(*stoker.bench(DataLoader(range(64), 4), [1], 5).notes)
    """
    (note,) = python(tmp_path, text)
    assert "would run train.py again" in note and "forked" in note


def test_the_advice_has_fork_for_what_cannot_be_pickled(start_method, monkeypatch):
    start_method("forkserver")
    monkeypatch.setattr("stoker.tuning.search.TRIAL_SECONDS", 0.1)
    result = stoker.tune(DataLoader(Calls(slowly(0.02), 4000)), step=0.01)
    assert result.best["multiprocessing_context"] == "fork"
    assert "dataset.function can't be pickled" in result.notes[0]


def test_a_search_whose_trials_failed_gives_no_advice():
    dataset = Calls(lambda index: 1 / (get_worker_info() is None), 99)
    with pytest.raises(stoker.StokerError, match=r"no advice .* with workers failed: ZeroDivision"):
        stoker.tune(DataLoader(dataset))


def test_with_no_fork_the_scripts_own_classes_are_timed_and_checked(tmp_path):
    text = """
    import multiprocessing, numpy as np, stoker
    from stoker.integrity.pipeline import sandbox, split, workers

    class Rows(Dataset):
        def __init__(self):
            self.rng = np.random.default_rng(0)

        def __len__(self):
            return 64

        def __getitem__(self, index):
            return self.rng.random()

    if __name__ == "__main__":
        del os.fork
        multiprocessing.set_start_method("spawn")
        loader, notes = DataLoader(Rows(), 4, num_workers=1), split.ProbeResults()
        print(stoker.bench(loader, [1], 5).trials[0].batches)
        check = lambda *given: workers.check_randomness(*given, [0])
        sandbox.probe("draws", check, split.Split("rows", "train", loader), notes)
        print(*notes.skipped, notes.findings[0].kind, notes.findings[0].where)
    """
    assert python(tmp_path, text) == ["5", "repeated-randomness rows, train.py:14 Rows.__getitem__"]


def test_with_no_fork_what_cannot_be_pickled_is_named(start_method, monkeypatch):
    start_method("spawn")
    monkeypatch.delattr(os, "fork")
    with pytest.raises(stoker.StokerError, match=r"can't start by spawn, as dataset\.function"):
        stoker.tune(DataLoader(Calls(slowly(0))))
