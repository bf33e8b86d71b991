"""The forecast of `--fast`: what it promises, against what stoker's loader then does."""

import shlex
from pathlib import Path

import pytest
import torch
from torch.utils.data import DataLoader, TensorDataset
from toy_data import Calls

import stoker
from stoker.api.run_result import RunResult
from stoker.record.launch import shown_command
from stoker.report import saved

(RECORD,) = (Path(__file__).parents[1] / "report/saved/records-1").iterdir()
DECODE = "PIL/ImageFile.py", "ImageFile.load", ""


def result_of(*call, room=10**12, **facts):
    """A saved run, whose worker spends all its time in this call of a library's."""
    record = saved.read(RECORD)
    loader, record["command"] = record.loaders[0], "train.py ARGS"
    record.health["cache_room"] = room
    loader.facts.update(length=1000, **facts)
    if call:
        loader.work.frames.append([f"/venv/site-packages/{call[0]}", 1, call[1], 1, call[2], False])
    loader.work["stacks"] = [[list(range(len(loader.work.frames))), 1.0, 0.0]]
    loader.work.totals["cpu"] = loader.work.totals.probed_wall
    loader.work.inputs["<decoded>"] = {"pixels": 1e6}
    return RunResult.of([record])


def test_the_report_ends_with_the_gain_and_the_command():
    result = result_of(*DECODE)
    fast = result.loaders[0].fast
    assert fast.speedup > 3 > 1.1 > fast.first_epoch_speedup and fast.stages == {
        "decoding": "caches"
    }
    assert result.summary().endswith("\n  stoker run --fast train.py ARGS")


def test_a_set_that_does_not_fit_gains_less():
    fits, half, none = (result_of(*DECODE, room=room) for room in (3e9, 1.5e9, 0))
    gains = [each.loaders[0].fast.speedup for each in (fits, half, none)]
    assert gains[0] > 2 > gains[1] > 1.5 > 1.1 > gains[2]
    assert "room for 1.5 GB of about 3.0 GB" in " ".join(half.summary().split())


@pytest.mark.parametrize("facts", [{}, {"passed_over": "its dataset is a DataPipe"}])
def test_no_gain_is_said_so(facts):
    result = result_of(*(DECODE if facts else ()), **facts)
    assert result.loaders[0].fast.speedup < 1.1
    assert "--fast would gain nothing" in result.summary() and "run --fast" not in result.summary()


def test_a_call_after_a_random_step_is_not_promised_the_cache():
    def how(first_draw):
        record = saved.read(RECORD)
        loader = record.loaders[0]
        file, line, _, start, *_ = loader.work.frames[-1]
        loader.work.frames.append(["/site-packages/librosa/core/spectrum.py", 1, "stft", 1])
        loader.work.update(
            stacks=[[list(range(len(loader.work.frames))), 1.0, 0.0]], is_random=True
        )
        loader.work.totals["cpu"] = loader.work.totals.probed_wall
        loader["first_draws"] = {f"{file}:{start}": line + first_draw}
        return set(RunResult.of([record]).loaders[0].fast.stages.values())

    assert (how(first_draw=1), how(first_draw=-1)) == ({"caches"}, {None})


@pytest.mark.parametrize("is_known", [True, False])
def test_whole_batches_are_promised_where_the_planner_gives_them(is_known):
    rows = torch.zeros(60_000, 4)
    dataset = TensorDataset(rows) if is_known else Calls(lambda i: rows[i], len(rows))
    with stoker.profile(quiet=True) as result:
        list(DataLoader(dataset, 2000))
    next(iter(loader := stoker.DataLoader(dataset, 2000)))
    assert ("Your code runs for each sample" not in loader.explain()) == is_known
    fast = result.loaders[0].fast
    assert is_known == ("batches" in fast.stages.values())
    assert fast.command == "stoker.enable()"


def test_the_command_holds_no_arguments():
    assert shown_command(["my train.py", "--token", "x"]) == f"{shlex.quote('my train.py')} ARGS"
    assert shown_command(["-m", "pkg"]) == "-m pkg"
