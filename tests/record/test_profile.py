import time

import numpy as np
import pytest
import torch
from torch.utils import data
from toy_data import Calls, Stream, slowly

import stoker
from stoker.diagnosis.model import Costs
from stoker.record import hooks
from stoker.record.fetch_stats import FetchStats
from stoker.record.idle import device_times
from stoker.record.options import RecordOptions
from stoker.record.recorder import Recorder
from stoker.record.safety import print_line
from stoker.record.series import Series


def test_waits_and_steps_are_each_loaders_own(capsys):
    train = data.DataLoader(Calls(slowly(0.01), 6))
    val = data.DataLoader(Calls(int, 4))
    with stoker.profile() as result:
        start, validating = time.perf_counter(), 0.0
        for number, _ in enumerate(train):
            before = time.perf_counter()
            for _ in val if number == 2 else ():
                time.sleep(0.1)
            validating += time.perf_counter() - before
        assert result.n_stalls == 6 and result.stall_pct == 100
        wall = time.perf_counter() - start
    assert len(result.data_times) == len(result.step_times) == 6
    assert sum(result.step_times) < validating / 4
    assert sum(each.wait.total + each.step.total for each in result.loaders) == pytest.approx(
        wall, rel=0.2
    )
    assert "waits for data" in capsys.readouterr().err and not result.failures


def test_zipped_loaders_share_their_step():
    with stoker.profile(quiet=True) as result:
        first = data.DataLoader(range(10))
        for _ in zip(first, data.DataLoader(range(10)), strict=True):
            time.sleep(0.02)
    assert [each.step.median >= 0.02 for each in result.loaders] == [True, True]


def test_times_can_be_read_while_it_runs():
    with stoker.profile(quiet=True) as result:
        seen = [result.data_times for _ in data.DataLoader(range(5))]
    assert [len(times) for times in seen] == [1, 2, 3, 4, 5]
    assert seen[-1][:4] == result.data_times[:4]


def test_many_loaders_from_one_line_stay_few():
    with stoker.profile(quiet=True) as result:
        for length in range(1, 101):
            list(data.DataLoader(range(length), 100))
    assert len(result.loaders) == 8 and sum(each.batches for each in result.loaders) == 100


def test_torch_is_left_as_it_was():
    def hooked():
        return data.DataLoader.__iter__, type(iter(data.DataLoader([1]))).__next__

    before, loader = hooked(), data.DataLoader(Calls(int), num_workers=1, persistent_workers=True)
    with stoker.profile(quiet=True):
        list(loader)
    assert hooked() == before and loader.worker_init_fn is None and len(list(loader)) == 16


@pytest.mark.parametrize(
    "make",
    [
        lambda: stoker.DataLoader(Calls(slowly(0.01), 40), 2, num_workers=1),
        lambda: stoker.DataLoader(Calls(slowly(0.01), 40), 2),
        lambda: stoker.watch(map(slowly(0.02), range(20))),
        lambda: data.DataLoader(Stream(20), collate_fn=slowly(0.02), num_workers=1),
    ],
)
def test_other_sources_are_seen_from_inside(make):
    with stoker.profile(quiet=True) as result:
        list(make())
    assert result.loaders[0].batches == 20 and not result.failures
    assert any("toy_data.py" in f.where for f in result.findings if f.kind.startswith("slow-"))


def test_a_failure_of_the_profiler_does_not_end_training(monkeypatch, capsys):
    monkeypatch.setattr("stoker.record.safety.failures", {})
    monkeypatch.setattr("stoker.record.contents.measure_batch", lambda *_: 1 / 0)
    with stoker.profile(quiet=True) as result:
        assert len(list(data.DataLoader(range(5)))) == 5
    assert "ZeroDivisionError" in result.failures[0] and "incomplete" in capsys.readouterr().err


def test_a_dead_worker_is_reported():
    import os

    with stoker.profile(quiet=True) as result, pytest.raises(RuntimeError):
        list(data.DataLoader(Calls(lambda i: i == 1 and os.kill(os.getpid(), 9)), num_workers=1))
    assert result.findings[0].kind == "worker-death" and "index 1" in result.findings[0].evidence


def test_too_little_shared_memory_is_reported(monkeypatch):
    monkeypatch.setattr("stoker.machine.shared_memory_free", lambda: 2**20)
    with stoker.profile(quiet=True) as result:
        list(data.DataLoader(Calls(lambda _: torch.ones(2**18), 4), num_workers=1))
    assert "shared-memory-low" in [finding.kind for finding in result.findings]


def test_a_saved_result_equals_a_fresh_one(tmp_path):
    with stoker.profile(quiet=True) as result:
        list(data.DataLoader(range(5)))
    result.save(tmp_path / "a.json")
    loaded = stoker.load(tmp_path / "a.json")
    assert loaded.data == result.data and loaded.data_times == result.data_times


def test_a_long_run_keeps_its_totals_in_bounded_memory():
    series, waits = Series(0.005), np.random.default_rng(0).exponential(0.003, (10, 100_000))
    for part in waits:
        series.waits.extend(part)
        series.steps.extend(part * 0 + 1)
        series = series.downsampled()
    saved = series.to_json(0, exact=True)
    assert (saved["batches"], saved["n_stalls"]) == (10**6, (waits > 0.005).sum())
    assert (
        saved["wait"]["total"] == pytest.approx(waits.sum()) and len(saved["wait"]["times"]) <= 4096
    )
    assert saved["wait"]["p95"] == pytest.approx(np.quantile(waits, 0.95), rel=0.03)


def test_only_the_devices_idle_time_counts():
    waits, steps = device_times(np.full(4, 0.1), np.full(4, 0.01), {1: 0.0, 2: 0.05})
    assert waits.tolist() == pytest.approx([0.1, 0.0, 0.05, 0.025])
    assert (waits + steps).tolist() == pytest.approx([0.11] * 4)


def test_the_model_goes_past_the_cores_only_for_blocking():
    assert Costs(cpu=0.1, step=0.001, cores=4).fewest_workers(64, 0) == 4
    assert Costs(cpu=0.001, blocked=0.1, step=0.01, cores=4).fewest_workers(64, 0) == 10


def test_a_name_in_a_live_message_cannot_drive_the_terminal(capsys):
    print_line("no batch from \x1b[2Jtrain.py")
    assert capsys.readouterr().err == "stoker: no batch from \\x1b[2Jtrain.py\n"


class Files(data.Dataset):
    """Its first fetch prepares for the others, and only its first epoch waits for the storage."""

    def __init__(self):
        self.paths, self.lengths, self.fetched = [f"{n}.jpg" for n in range(12)], 0, 0

    def __len__(self):
        self.lengths += 1
        return len(self.paths)

    def prepare(self):
        time.sleep(0.1)

    def __getitem__(self, index):
        self.fetched += 1
        if self.fetched == 1:
            self.prepare()
        time.sleep(0.02 if self.fetched <= len(self.paths) else 0.001)
        return index


def test_the_first_batch_is_no_stage_and_the_length_is_not_asked_for_each_sample():
    with stoker.profile(quiet=True) as result:
        for _ in data.DataLoader(files := Files(), 2, sampler=range(12)):
            pass
    (loader,) = result.loaders
    functions = {line.function for line in loader.hot_lines}
    assert "Files.__getitem__" in functions and "Files.prepare" not in functions
    assert len(loader.slowest) > 5 and files.lengths == 2
    assert all(sample.path == f"{sample.index}.jpg" for sample in loader.slowest)


@pytest.mark.parametrize("options", [{}, {"num_workers": 1, "persistent_workers": True}])
def test_later_epochs_are_also_recorded_apart(options):
    hooks.push(recorder := Recorder(RecordOptions()))
    loader = data.DataLoader(Files(), 2, **options)
    assert list(map(len, (list(loader), list(loader)))) == [6, 6]
    del loader
    hooks.pop(recorder)
    fetches = FetchStats.from_json(recorder.close()["loaders"][0]["work"])
    assert (fetches.totals.probed, fetches.later.totals.probed) == (12, 6)
