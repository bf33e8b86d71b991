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
from stoker.report.blocks import Table
from stoker.report.terminal import as_text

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


def fix_for_decoding(result):
    return next(finding for finding in result.findings if finding.kind == "slow-decode")


def test_the_cache_is_not_advised_for_a_set_far_too_large():
    fits, half, tiny = (fix_for_decoding(result_of(*DECODE, room=r)) for r in (3e9, 1.5e9, 3e7))
    assert "--fast" in fits.fix and fits.predicted_speedup > 1.5 * half.predicted_speedup
    assert "--fast" not in tiny.fix and "room for only 1% of the set" in tiny.fix


def test_a_loader_that_is_passed_over_is_not_sent_to_the_cache():
    fix = fix_for_decoding(result_of(*DECODE, passed_over="its dataset is a DataPipe")).fix
    assert "cache" not in fix
    result = result_of(passed_over="its dataset is a DataPipe", stream=True)
    assert result.findings and "--fast" not in " ".join(each.fix for each in result.findings)


def test_a_cache_that_works_is_not_said_to_be_too_small():
    def fix(later_wait, room=1):
        record = saved.read(RECORD)
        record.health["cache_room"] = room
        loader = record.loaders[0]
        loader.work.frames.append([f"/venv/site-packages/{DECODE[0]}", 1, DECODE[1], 1, "", False])
        loader.work["stacks"] = [[list(range(len(loader.work.frames))), 1.0, 0.0]]
        loader.work.totals["cpu"] = loader.work.totals.probed_wall
        loader.facts.update(engine="stoker", length=1)
        loader["epoch_starts"] = [0, 2]
        loader.series.wait["times"] = [0.1] * 2 + [later_wait] * (loader.series.batches - 2)
        return fix_for_decoding(RunResult.of([record])).fix

    assert "first epoch fills" in fix(0.01) and "more memory" in fix(0.1)
    assert "more memory" not in fix(0.1, room=10**12)


def test_a_long_name_is_not_broken_for_its_bar():
    name = "RandomResizedCropAndInterpolation"
    table = Table("", ("a sample", "", ""), [(name, "auto_augment.py:755", "300 µs")], [1.0])
    line = as_text([table]).splitlines()[-1]
    assert name in line and line.endswith("█ 100%") and len(line) <= 80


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
        for _ in DataLoader(dataset, 2000):  # The loader is freed once it has given its iterator.
            pass
    next(iter(loader := stoker.DataLoader(dataset, 2000)))
    assert ("Your code runs for each sample" not in loader.explain()) == is_known
    fast = result.loaders[0].fast
    assert is_known == ("batches" in fast.stages.values())
    assert fast.command == "stoker.enable()"


def test_the_command_holds_no_arguments():
    assert shown_command(["my train.py", "--token", "x"]) == f"{shlex.quote('my train.py')} ARGS"
    assert shown_command(["-m", "pkg"]) == "-m pkg"


def test_asking_the_planner_changes_no_batch_or_draw():
    class Jittered(torch.utils.data.Dataset):
        rows = torch.arange(60_000.0).view(-1, 2)

        def __len__(self):
            return len(self.rows)

        def __getitem__(self, index):
            return self.rows[index] + torch.randn(2)

    def run():
        torch.manual_seed(0)
        return torch.cat([*DataLoader(Jittered(), 2000, shuffle=True), torch.rand(1, 2)])

    with stoker.profile(quiet=True):
        profiled = run()
    assert torch.equal(profiled, run())


@pytest.mark.parametrize(
    ("call", "facts", "how"),
    [
        (("torchvision/transforms/functional.py", "to_tensor", ""), {}, "fuses"),
        (("torchvision/transforms/functional.py", "normalize", ""), {}, None),
        (
            ("torchvision/datasets/mnist.py", "MNIST.__getitem__", ""),
            {"whole_images": True},
            "batches",
        ),
    ],
)
def test_what_the_loader_replaces_is_not_said_to_run_as_written(call, facts, how):
    assert list(result_of(*call, **facts).loaders[0].fast.stages.values()) == [how]
