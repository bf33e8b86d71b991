"""What the forecast of `--fast` counts as left over, and as no part of the loader's cost."""

import sys
import textwrap
from pathlib import Path

import pytest
from PIL import Image
from torch.utils.data import default_collate
from torchvision.transforms import ToTensor

from stoker.api.run_result import RunResult
from stoker.record import planning, source_lines
from stoker.record.drawn_lines import drawn_lines
from stoker.record.fetch_stats import FetchStats
from stoker.record.frames import SavedFrame, call_key
from stoker.report import saved

(RECORD,) = (Path(__file__).parents[1] / "report/saved/records-1").iterdir()
DECODE = "/site-packages/PIL/ImageFile.py", "ImageFile.load"
PRODUCT = "/site-packages/numpy/_core/einsumfunc.py", "bmm_einsum", "ab = matmul(a, b)"
CODE = "/project/data.py", "Clips.read", "rows = work()"
VIDEO = "/project/data.py", "Clips.read", "ok, frame = capture.read()", "cv2"


def run_of(*calls, cpu=0.1, blocked=0.0, queued=0.0, helper=0.0, step=0.0, **facts):
    """A saved run with two workers on two cores. Times are for a batch, and calls share them."""
    record = saved.read(RECORD)
    loader, work, wall = record.loaders[0], record.loaders[0].work, cpu + blocked + queued
    record["cores"], record.health["cache_room"], n = 2, 10**12, loader.series.batches
    loader.facts.update(num_workers=2, batch_size=16, persistent_workers=True, **facts)
    work.update(frames=[], stacks=[], spans=[], affinity=[0, 1], is_random=False)
    for number, (file, function, *more) in enumerate(calls):
        source, note = (*more, "", "")[:2]
        work.frames.append([file, number + 1, function, 1, "", False, note])
        work.stacks.append([[number], cpu, blocked])
        loader.sources[f"{file}:{number + 1}"] = source
    totals = {"wall": wall, "probed_wall": wall, "scheduled_wall": wall, "cpu": cpu, "batches": 1}
    totals |= {"queued": queued, "helper_cpu": helper, "probed": 1}
    work["totals"] = {name: n * each for name, each in totals.items()}
    loader.overheads.update(first_batch=0.0, shutdown=0.0, receiving=0.0, sampler=0.0)
    loader.series.wait["total"], loader.series.step["total"] = n * wall / 2, n * step
    loader["epoch_starts"], loader["process_load"] = [0], 0.0
    return record


def loader_of(record):
    return RunResult.of([record]).loaders[0]


def test_a_hit_costs_as_much_however_slow_the_call_is():
    quick, slow = (loader_of(run_of(DECODE, cpu=cpu)).fast.speedup for cpu in (0.002, 0.2))
    assert quick < 4 and slow > 25


@pytest.mark.parametrize(
    ("cpu", "chose_threads", "gains"), [(0.1, False, True), (0.1, True, False), (5, False, False)]
)
def test_only_small_products_gain_from_one_thread_of_blas(cpu, chose_threads, gains):
    record = run_of(PRODUCT, cpu=cpu, helper=cpu, queued=cpu, chose_threads=chose_threads)
    speedup = loader_of(record).fast.speedup
    assert speedup > 5 if gains else speedup < 1.1


def test_later_epochs_are_forecast_from_later_epochs():
    """The dataset keeps what it has decoded, so only its first epoch has anything to gain."""
    record = run_of(DECODE, CODE)
    work = record.loaders[0].work
    assert loader_of(record).fast.speedup > 1.5
    clocks = dict.fromkeys(("probed_wall", "cpu"), 0.05 * 8)
    work["later"] = clocks | {"probed": 8}, [[[1], 0.4, 0.0]]
    fast = loader_of(record).fast
    assert fast.speedup < 1.1 and "caches" not in fast.stages.values()


@pytest.mark.parametrize("crowding", [1, 8])
def test_other_programs_on_the_cores_do_not_change_the_forecast(crowding):
    record = run_of(DECODE, queued=0.1 * (crowding - 1), step=0.02 * crowding)
    loader = record.loaders[0]
    seconds = loader.series.wait.total + loader.series.step.total
    loader["process_load"] = 0.02 * loader.series.batches / seconds
    assert 2.4 < loader_of(record).fast.speedup < 3.6


@pytest.mark.parametrize(("helper", "bound"), [(0.1, "cpu"), (0.0, "io")])
def test_a_wait_for_a_video_decoders_threads_is_not_blocked_time(helper, bound):
    loader = loader_of(run_of(VIDEO, cpu=0.01, blocked=0.1, helper=helper))
    (stage,) = loader.stages
    assert loader.bound == bound and (stage.blocked > stage.cpu) == (bound == "io")


FETCH = """
    def fetch(self, index):
        wave = load(self.files[index])
        {}
        return fbank(wave)
"""
MIXING = "if random.random() < self.mixup: wave = wave + load(random.choice(self.files))"


@pytest.mark.parametrize(
    ("line", "is_sampled", "is_drawn"),
    [
        (MIXING, False, False),
        (MIXING, True, True),
        ("label = random.choice(self.labels[index])", True, False),
        ("start = random.randrange(9); wave = wave[start:]", False, True),
        ("if self.training: wave += torch.randn(9)", False, True),
        ("for n in range(2): wave[random.randrange(9)] = 0", False, True),
        ("wave[0] = random.random(); wave[1] = 0", False, True),
        ("wave.add_(torch.randn(9))", False, True),
        ("wave = self.augment(wave)", False, True),
    ],
)
def test_a_call_is_random_only_if_a_draw_reaches_it(tmp_path, line, is_sampled, is_drawn):
    (file := tmp_path / "data.py").write_text(textwrap.dedent(FETCH).format(line))
    assert (5 in drawn_lines(str(file), 2, frozenset({3, 5, *[4] * is_sampled}))) == is_drawn


def test_each_caller_has_its_own_branches(tmp_path):
    branches = "if index: wave = wave * random.random()\n    else: wave = wave * 2"
    (file := tmp_path / "data.py").write_text(textwrap.dedent(FETCH).format(branches))
    stacks = [
        (SavedFrame("<loader>", caller, "get", 1), SavedFrame(str(file), line, "fetch", 2))
        for caller, line in ((10, 4), (20, 5))
    ]
    stats = FetchStats(stacks=dict.fromkeys(stacks))
    lines = source_lines.lines_after_draws(stats)
    assert [6 in lines[call_key(stack, 1)] for stack in stacks] == [True, False]


def test_a_draw_that_does_not_reach_a_pure_call_leaves_it_to_the_cache():
    record = run_of(CODE, ("/site-packages/librosa/core/spectrum.py", "stft"))
    loader = record.loaders[0]
    loader.work.update(stacks=[[[0, 1], 1.0, 0.0]], is_random=True)
    loader["first_draws"] = {f"{CODE[0]}:1": 1}
    for lines, how in ([], "caches"), ([1], None):
        loader["drawn_lines"] = {f"{CODE[0]}:1<0": lines}
        assert set(loader_of(record).fast.stages.values()) == {how}


class Photos:
    def __init__(self):
        self.paths, self.transform = ["a.jpg", "b.jpg"], ToTensor()

    def __len__(self):
        return 2

    def __getitem__(self, index):
        return self.transform(Image.open(self.paths[index]).convert("RGB")), index


class Mirrored(Photos):
    def __getitem__(self, index):
        return self.transform(Image.open(self.paths[index]).convert("RGB").transpose(0))


def test_the_planner_is_asked_about_images_without_the_compiler(monkeypatch):
    monkeypatch.setitem(sys.modules, "stoker.loader.planning.images", None)
    assert planning.ask(Photos(), default_collate) == {"whole_images": True}
    assert planning.ask(Mirrored(), default_collate) == {"whole_images": False}


def test_code_that_the_planner_follows_is_not_left_over():
    gains = [loader_of(run_of(DECODE, CODE, whole_images=is_known)) for is_known in (False, True)]
    assert gains[0].fast.speedup < 2 and gains[1].fast.speedup > 10
