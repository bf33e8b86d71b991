"""Loops as real projects write them: peeks, short validation, and loaders that never end."""

import inspect
import time
from pathlib import Path

import pytest
import torch
from torch.utils.data import DataLoader
from toy_data import Calls, InfiniteLoader

import stoker
from stoker.api.run_result import RunResult
from stoker.inspection.generators import held_generators
from stoker.record import dataset_state
from stoker.report import saved

(RECORD,) = (Path(__file__).parents[1] / "report/saved/records-1").iterdir()


def here():
    return f"test_loops.py:{inspect.currentframe().f_back.f_lineno}"


def save_checkpoint():
    end = time.thread_time() + 0.25
    while time.thread_time() < end:
        pass


def test_a_loader_that_keeps_its_iterator_has_epochs_and_the_users_lines():
    own_iter, seen = InfiniteLoader.__iter__, []
    sampler = torch.utils.data.DistributedSampler(range(8), 1, 0)
    with stoker.profile(quiet=True) as result:
        loader, built = InfiniteLoader(range(8), 2, sampler=sampler), here()
        for epoch in range(3):
            sampler.set_epoch(epoch)
            for batch in (loop := here()) and loader:
                seen += batch.tolist()
                time.sleep(0.01)
            if epoch < 2:
                save_checkpoint()
    (summary,) = result.loaders
    assert not result.findings and not result.failures
    assert summary.name.endswith(built) and summary.loop.endswith(loop)
    assert summary.epoch_starts == [0, 4, 8] and sorted(seen) == sorted([*range(8)] * 3)
    assert InfiniteLoader.__iter__ is own_iter


def test_a_peek_neither_leads_the_report_nor_is_taken_for_the_loop():
    with stoker.profile(quiet=True) as result:
        next(iter(DataLoader(Calls(lambda _: time.sleep(0.3) or 0, 4))))
        loader = DataLoader(range(8))
        next(iter(loader))
        for _ in (loop := here()) and loader:
            pass
    assert [each.batches for each in result.loaders] == [9, 1]
    assert result.loaders[0].loop.endswith(loop)
    assert {finding.severity for finding in result.findings} <= {"note"}
    assert "1 batches" not in result.summary()


@pytest.mark.parametrize("rows", [2, 8])
def test_only_a_loader_with_more_batches_is_told_to_call_iter_once(rows):
    def start(_):
        time.sleep(0.1)

    loader = DataLoader(range(8), sampler=range(rows), batch_size=2, num_workers=1)
    loader.worker_init_fn = start
    with stoker.profile(quiet=True) as result:
        for _ in range(3):
            list(loader) if rows == 2 else next(iter(loader))
    fix = next(finding.fix for finding in result.findings if finding.kind == "slow-startup")
    assert ("persistent_workers=True" if rows == 2 else "Call iter(loader) once") in fix


def test_crowded_cores_are_named_once():
    record, other = saved.read(RECORD), saved.read(RECORD).loaders[0]
    record.loaders.append(other)
    other["name"] = "validation.py:1"
    for loader in record.loaders:
        totals = loader.work.totals
        loader.facts["num_workers"], loader["process_load"], loader.work["spans"] = 1, 0.0, []
        totals.update(cpu=0.1 * totals.probed_wall, queued=0.9 * totals.probed_wall)
        totals.update(scheduled_wall=totals.probed_wall, helper_cpu=0.0)
    assert [each.kind for each in RunResult.of([record]).findings].count("cpu-contention") == 1


@pytest.mark.parametrize("sample_seconds", [20e-6, 40e-6])
def test_quick_samples_are_a_cause_though_the_loop_mostly_receives(sample_seconds):
    record = saved.read(RECORD)
    loader, making, receiving = record.loaders[0], 32 * sample_seconds, 1e-3
    n = loader.series["batches"] = 2000
    loader.facts.update(num_workers=2, batch_size=32, whole_batches=True)
    loader.work.update(spans=[], affinity=[0, 1], sample_counts=[0] * 48)
    loader.work["stacks"] = [[[0], 1.0, 0.0]]
    loader.work["totals"] = dict.fromkeys(("wall", "probed_wall", "cpu"), n * making)
    loader.work.totals["batches"], loader["process_load"] = n, 0.0
    loader.overheads.update(receiving=n * receiving, first_batch=0.0, shutdown=0.0)
    loader.series.wait["total"], loader.series.step["total"] = n * receiving, 0.0
    finding = RunResult.of([record]).findings[0]
    assert finding.kind == "per-sample-overhead" and "Receiving it" in finding.evidence


def test_the_line_that_reseeds_a_librarys_dataset_runs():
    monai = pytest.importorskip("monai")
    dataset = monai.data.Dataset([0], monai.transforms.Compose([monai.transforms.RandFlip()]))
    generator = next(iter(held_generators(dataset, "dataset")))
    line = dataset_state.reseeding(dataset, generator)
    exec(line, {"dataset": dataset, "seed": 1})
    assert line == "dataset.transform.set_random_state(seed)"


@pytest.mark.parametrize(("steps", "is_minor"), [(1, False), (100, True)])
def test_a_short_loop_does_not_speak_for_the_training(steps, is_minor):
    record = saved.read(RECORD)
    training = saved.read(RECORD).loaders[0]
    series = training.series
    training["name"] = "train.py:99"
    series.step["total"] = steps * (series.wait.total + series.step.total)
    series.wait["total"] /= 100
    record["loaders"].append(training)
    headline = " ".join(RunResult.of([record]).summary().split("\n\n")[0].split())
    assert headline.startswith("Training waits") != is_minor
    assert ("loop over train.py:99, which waits 0%" in headline) == is_minor
