"""Problems from public bug reports, in the real libraries. Most then apply the advised fix."""

import io
import json
import random
import re
import time

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, IterableDataset, get_worker_info
from toy_data import Calls

import stoker
from stoker.integrity.pipeline.program import read_program
from stoker.tuning.safety import allowed_for

HERE = "test_inside_libraries.py"


def profile_of(loader, epochs=1, seconds=0.0):
    """For so many epochs, and on until the process has computed for so many seconds."""
    with stoker.profile(quiet=True) as result:
        end = time.process_time() + seconds
        while (epochs := epochs - 1) >= 0 or time.process_time() < end:
            for _ in loader:
                pass
    assert not result.failures
    return result


def first(result, kind):
    return next((finding for finding in result.findings if finding.kind == kind), None)


def rows(result):
    return [stage.name for stage in result.loaders[0].stages]


def test_monais_step_is_named_and_its_cache_removes_it():
    monai = pytest.importorskip("monai")
    steps = monai.transforms.Compose([
        monai.transforms.Spacingd("image", pixdim=(0.8, 0.8, 0.8)),
        monai.transforms.RandSpatialCropd("image", (8, 8, 8)),
    ])  # fmt: skip
    cases = [{"image": monai.data.MetaTensor(torch.rand(1, 48, 48, 48))}] * 4
    finding = first(
        profile_of(DataLoader(monai.data.Dataset(cases, steps)), 2, 0.4), "slow-transform"
    )
    assert re.fullmatch(rf"{HERE}:\d+ Spacingd", finding.where)
    assert "pixdim" in finding.details.source and "CacheDataset" in finding.fix
    cached = monai.data.CacheDataset(cases, steps, progress=False)
    assert "Spacingd" not in rows(profile_of(DataLoader(cached), 2, 0.1))


def test_a_librarys_step_is_named_inside_the_users_wrapper():
    A = pytest.importorskip("albumentations")

    class Sometimes:
        def __init__(self, step):
            self.step = step

        def __call__(self, index):
            return self.step(image=np.zeros((256, 256, 3), "u1"))["image"][:4, :4].copy()

    result = profile_of(DataLoader(Calls(Sometimes(A.GlassBlur(p=1)), 4)), 2, 0.3)
    finding = first(result, "slow-transform")
    assert finding.where.endswith(" GlassBlur") and "stoker.cached" not in finding.fix
    assert [place.split()[1] for place in finding.details.path] == [
        "Calls.__getitem__",
        "Sometimes.__call__",
    ]


def test_the_advised_line_reseeds_albumentations():
    A = pytest.importorskip("albumentations")
    dataset = Calls(lambda _: dataset.augment(image=np.eye(4, dtype="u1"))["image"], 8)
    dataset.augment = A.Compose([A.HorizontalFlip()], seed=0)
    finding = first(profile_of(DataLoader(dataset, 2, True, num_workers=2)), "repeated-randomness")
    line = finding.fix.split("`")[1]
    assert "info.dataset.augment.set_random_seed(" in line

    def init(_):
        exec(line, {"get_worker_info": get_worker_info})

    mended = DataLoader(dataset, 2, True, num_workers=2, worker_init_fn=init)
    assert not first(profile_of(mended), "repeated-randomness")


def test_the_column_of_nested_lists_is_named():
    datasets = pytest.importorskip("datasets")
    frames = list(np.zeros((4, 8, 32, 16), "u1"))
    table = datasets.Dataset.from_dict({"tags": [[1]] * 4, "frames": frames}).with_format("torch")
    finding = first(profile_of(DataLoader(table), 2, 0.3), "slow-dataset-code")
    assert "column 'frames' (nested lists)" in finding.where and "cast_column" in finding.fix
    mended = table.cast_column("frames", datasets.Array3D((8, 32, 16), "uint8"))
    assert torch.equal(mended[0]["frames"], table[0]["frames"])
    assert "nested" not in " ".join(rows(profile_of(DataLoader(mended), 2, 0.1)))


def test_a_stream_of_one_shard_leaves_a_worker_idle():
    datasets = pytest.importorskip("datasets")

    def loader(shards):
        stream = datasets.Dataset.from_dict({"x": range(24)}).to_iterable_dataset(shards)
        return DataLoader(stream.map(lambda _: time.sleep(0.02) or {}), 2, num_workers=2)

    result = profile_of(loader(1))
    assert result.findings[0].kind == "idle-workers" and "1 shard" in result.findings[0].evidence
    assert "num_shards" in result.findings[0].fix and "cores are full" not in result.summary()
    assert not first(result, "too-few-workers") and not first(profile_of(loader(2)), "idle-workers")


def test_tune_says_that_a_stream_has_one_shard():
    class OneFile(IterableDataset):
        def __iter__(self):
            info = get_worker_info()
            for _ in ["a.txt"][info.id :: info.num_workers] if info else ["a.txt"]:
                yield from range(64)

    allowed = allowed_for(DataLoader(OneFile(), num_workers=2), read_program(False))
    assert allowed.most_workers == 1 and "1 shard" in allowed.reasons[-1]


def test_each_step_of_a_webdataset_has_its_row(tmp_path):
    wds, Image = pytest.importorskip("webdataset"), pytest.importorskip("PIL.Image")
    Image.effect_noise((400, 400), 40).save(jpeg := io.BytesIO(), "JPEG")
    with wds.TarWriter(str(tmp_path / "a.tar")) as sink:
        for number in range(40):
            sink.write({"__key__": str(number), "jpg": jpeg.getvalue()})

    def shrink(sample):
        return np.array(sample["jpg"].resize((32, 32)))

    stream = wds.WebDataset(str(tmp_path / "a.tar"), shardshuffle=False, empty_check=False)
    stream = stream.decode("pil").map(shrink)
    assert {"decoding", "shrink"} <= set(rows(profile_of(DataLoader(stream, 8), 2, 0.4)))
    idle = first(profile_of(DataLoader(stream, 8, num_workers=2)), "idle-workers")
    assert "1 shard" in idle.evidence and "ShardWriter" in idle.fix


@pytest.fixture(scope="module")
def film(tmp_path_factory):
    av, path = pytest.importorskip("av"), str(tmp_path_factory.mktemp("video") / "a.mp4")
    with av.open(path, "w") as container:
        stream = container.add_stream("mpeg4", 30, width=320, height=240, bit_rate=20_000_000)
        for pixels in np.random.default_rng(0).integers(256, size=(60, 240, 320, 3), dtype="u1"):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels)))
        container.mux(stream.encode())
    return path


def with_pyav(path):
    import av

    kept = []
    with av.open(path) as container:
        for number, frame in enumerate(container.decode(video=0)):
            if number < 4:
                kept.append(frame.to_ndarray(format="rgb24"))
    return np.stack(kept)


def with_opencv(path):
    import cv2

    capture, frames = cv2.VideoCapture(path), []
    for _ in range(60):
        frames.append(capture.read()[1])
    return np.stack(frames[:4])


@pytest.mark.parametrize(("read", "line"), [(with_pyav, ".decode("), (with_opencv, ".read()")])
def test_the_line_that_decodes_a_video_is_named(film, read, line):
    finding = first(profile_of(DataLoader(Calls(lambda _: read(film), 4)), 2, 0.5), "slow-decode")
    assert line in finding.details.source and finding.where.endswith(read.__name__)
    decoded = re.search(r"(\d+) frames or more for one sample, and keeps 4", finding.evidence)
    assert 8 < int(decoded[1]) <= 60 and "Seek" in finding.fix


def parse(text):
    return np.array(json.loads(text))[:4]


def test_the_cache_is_advised_only_for_a_dataset_that_it_takes():
    def compute(index):
        return sum(range(300_000))

    class Endless(IterableDataset):
        def __iter__(self):
            return map(compute, range(8))

    fixed, noisy = Calls(compute, 8), Calls(lambda i: compute(i) + random.random(), 8)
    fixes = [
        first(profile_of(DataLoader(d), 2, 0.25), "slow-dataset-code").fix
        for d in (fixed, noisy, Endless())
    ]
    assert ["stoker.cached(" in fix for fix in fixes] == [True, False, False]
    assert "@stoker.pure on compute" in fixes[1]
    assert list(DataLoader(stoker.cached(fixed))) == list(DataLoader(fixed))


def test_a_line_that_draws_is_not_to_be_done_once():
    def walk(_):
        return sum(random.gauss(0, 1) for _ in range(20_000))

    fix = first(profile_of(DataLoader(Calls(walk, 8)), 2, 0.25), "slow-dataset-code").fix
    assert "Draw whole arrays" in fix and "Do this once" not in fix


def test_a_librarys_function_is_named_and_not_its_decorator():
    metrics, scores = pytest.importorskip("sklearn.metrics"), np.linspace(0, 1, 50_000)
    dataset = Calls(lambda _: metrics.roc_auc_score(scores > 0.5, scores), 8)
    finding = first(profile_of(DataLoader(dataset), 2, 0.25), "slow-dataset-code")
    assert "sklearn's roc_auc_score" in finding.evidence


@pytest.mark.filterwarnings("ignore:Creating a tensor from a list")
def test_known_mistakes_get_their_own_advice(tmp_path):
    text, waves = json.dumps([[0.5] * 10] * 3000), [np.zeros(20_000, "f4")] * 8
    np.savez(tmp_path / "all.npz", x=np.zeros((500, 1000)))
    archive = np.load(tmp_path / "all.npz")

    def collate(samples):
        return torch.tensor(samples)

    for loader, words in (
        (DataLoader(Calls(lambda _: parse(text), 4)), "Parse it once"),
        (DataLoader(Calls(lambda i: archive["x"][i], 4)), "reads that whole array"),
        (DataLoader(waves, 4, collate_fn=collate), "np.stack"),
    ):
        assert any(words in finding.fix for finding in profile_of(loader, 2, 0.25).findings)


@pytest.mark.parametrize("workers", [0, 1])
def test_a_stateful_loader_gets_the_same_report_and_still_resumes(workers):
    stateful = pytest.importorskip("torchdata.stateful_dataloader")

    def build():
        dataset = Calls(lambda i: time.sleep(0.02) or i, 12)
        return stateful.StatefulDataLoader(dataset, 2, True, num_workers=workers)

    with stoker.profile(quiet=True) as result:
        batches = iter(loader := build())
        next(batches)
        state, rest = loader.state_dict(), list(batches)
        (resumed := build()).load_state_dict(state)
        assert torch.equal(torch.cat(list(resumed)), torch.cat(rest))
    assert not result.failures and first(result, "slow-read")
    assert {each.batch_size for each in result.loaders} == {2}
    assert "gain nothing" in result.summary()
