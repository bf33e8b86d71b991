import io
import json
import os
import pickle
import resource
import shutil
import signal
from datetime import UTC, date, datetime
from functools import partial
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from PIL import Image
from same_batches import assert_same
from torch.utils import data
from torchvision import datasets
from torchvision import transforms as T
from toy_data import Calls, Pair, Stream

import stoker
from stoker.processes.isolate import isolated
from stoker.storage.samples.images import EncodedImage

KINDS = [("npy", None), ("files", None)]
KINDS += [(f, c) for f in ("hdf5", "parquet", "tar") for c in (None, "gzip", "zstd")]
RECIPE = T.Compose([T.RandomResizedCrop(32), T.ToTensor()])


def nested(index):
    return {
        "fixed": Pair(torch.full((2, 3), index / 2), np.arange(4, dtype="u2") + index),
        "ragged": [np.ones((index % 3, 2 + index % 2), "f2"), list(range(index % 4))],
        "plain": (index, index / 3, index % 2 == 0, f"näme {index}", b"\0" * (index % 3)),
        "odd": (torch.tensor([index], dtype=torch.bfloat16), np.float32(index), 2**70 + index),
        "sometimes": None if index % 5 else "x",
    }


def regular(index):
    return torch.full((300,), index / 2), {"y": index, "name": str(index), "z": [index, 1.5][1:]}


def batches(kind, dataset, **options):
    torch.manual_seed(0)
    return list(kind(dataset, 7, shuffle=True, **options))


@pytest.mark.parametrize(("format", "compression"), KINDS)
def test_a_pack_gives_back_what_went_in(tmp_path, format, compression):
    stoker.pack(Calls(nested, 40), tmp_path / "a", format, compression)
    packed = stoker.PackedDataset(tmp_path / "a")
    wanted = [nested(index) for index in range(40)]
    assert_same([packed[index] for index in range(40)], wanted)
    assert_same(pickle.loads(pickle.dumps(packed)).__getitems__([39, 0]), [wanted[39], wanted[0]])
    stoker.pack(Calls(regular, 500), tmp_path / "b", format, compression)
    wanted = batches(data.DataLoader, Calls(regular, 500))
    for cache in (True, False, "20kB"):
        packed = stoker.PackedDataset(tmp_path / "b", cache=cache)
        assert_same(batches(stoker.DataLoader, packed), wanted)
    assert_same(batches(data.DataLoader, packed, num_workers=1), wanted)
    assert "reads whole batches itself" in stoker.DataLoader(packed).explain()


def test_other_libraries_read_the_files(tmp_path):
    import webdataset

    rows = Calls(lambda index: {"x": np.full(3, index, "f4"), "y": index}, 10)
    for format in ("npy", "hdf5", "parquet", "tar"):
        stoker.pack(rows, tmp_path / format, format)
    assert np.load(tmp_path / "npy" / "0000000000.x.npy")[4].tolist() == [4] * 3
    with h5py.File(tmp_path / "hdf5" / "0000000000.h5") as file:
        assert file["y"][:].tolist() == list(range(10))
    assert pq.read_table(tmp_path / "parquet")["x"][9].as_py() == [9] * 3
    shard = webdataset.WebDataset(str(tmp_path / "tar" / "0000000000.tar"), shardshuffle=False)
    assert [sample["y.npy"] for sample in shard.decode()] == list(range(10))


def test_images_keep_their_bytes_and_lose_their_random_transform(image_folder, tmp_path):
    folder = datasets.ImageFolder(image_folder, RECIPE)
    assert stoker.pack(folder, tmp_path / "a", "files").left_out == ["transform"]
    stored = min((tmp_path / "a").glob("*/*.jpg")).read_bytes()
    assert stored == (image_folder / "class0" / "00000.jpg").read_bytes()
    packed = stoker.PackedDataset(tmp_path / "a", RECIPE)
    assert packed.classes == folder.classes
    for kind in (data.DataLoader, stoker.DataLoader):
        assert_same(batches(kind, packed), batches(data.DataLoader, folder))
    stoker.pack(image_folder, tmp_path / "b", max_side=50)
    assert {max(image.size) for image, _ in stoker.PackedDataset(tmp_path / "b")} == {50}


def test_images_from_arrays(tmp_path):
    pixels = np.random.default_rng(0).integers(256, size=(20, 40, 40, 3), dtype="u1")
    stoker.pack(Calls(lambda index: (Image.fromarray(pixels[index]), index), 20), tmp_path)
    wanted = Calls(lambda index: (RECIPE(Image.fromarray(pixels[index])), index), 20)
    loaded = batches(stoker.DataLoader, stoker.PackedDataset(tmp_path, RECIPE))
    assert_same(loaded, batches(data.DataLoader, wanted))


def test_rare_randomness_is_refused(tmp_path):
    with pytest.raises(stoker.StokerError, match="would freeze"):
        stoker.pack(Calls(lambda index: index + (np.random.rand() < 1e-9)), tmp_path)


def test_a_stream_is_packed_in_order(tmp_path):
    stoker.pack(Stream(50), tmp_path)
    assert list(stoker.PackedDataset(tmp_path)) == list(range(50))


def test_nothing_is_overwritten_unasked(tmp_path):
    stoker.pack(Calls(int), tmp_path / "a")
    with pytest.raises(stoker.StokerError, match="--force"):
        stoker.pack(Calls(str), tmp_path / "a")
    with pytest.raises(stoker.StokerError, match="being read"):
        stoker.pack(tmp_path / "a", tmp_path / "a", force=True)
    with pytest.raises(stoker.StokerError, match="other files"):
        stoker.pack(Calls(str), tmp_path, force=True)
    (tmp_path / "a" / "notes.txt").write_text("mine")
    stoker.pack(Calls(str), tmp_path / "a", "tar", force=True)
    assert stoker.PackedDataset(tmp_path / "a")[3] == "3"
    assert (tmp_path / "a" / "notes.txt").exists() and not list(tmp_path.glob("a/*.npy"))


def test_it_resumes_after_a_kill(tmp_path):
    def fetch(index):
        if index == 185 and not (tmp_path / "mended").exists():
            os.kill(os.getpid(), signal.SIGKILL)
        return index

    with pytest.raises(stoker.StokerError, match="175 to 199"):
        stoker.pack(Calls(fetch, 200), tmp_path / "a")
    with pytest.raises(stoker.StokerError, match="unfinished"):
        stoker.PackedDataset(tmp_path / "a")
    (tmp_path / "mended").touch()
    assert stoker.pack(Calls(fetch, 200), tmp_path / "a").resumed_rows >= 100
    assert list(stoker.PackedDataset(tmp_path / "a")) == list(range(200))


@pytest.mark.parametrize("format", ["npy", "hdf5", "parquet", "tar"])
def test_it_resumes_after_a_failed_write(tmp_path, format):
    pack = partial(stoker.pack, Calls(regular, 400), tmp_path, format)

    def cramped():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
        pack()

    with pytest.raises(stoker.StokerError, match="resume"):
        isolated(cramped)
    pack()
    assert_same(stoker.PackedDataset(tmp_path)[399], regular(399))


@pytest.mark.parametrize("cut", [False, True])
@pytest.mark.parametrize(("format", "compression"), [KINDS[0], *KINDS[2::2]])
def test_a_damaged_shard_is_named(tmp_path, format, compression, cut):
    noise = np.random.default_rng(0).random((64, 1000))
    stoker.pack(noise, tmp_path, format, compression)
    shard = max(tmp_path.glob("0*"))
    content = bytearray(shard.read_bytes())
    content[len(content) // 2 : len(content) // 2 + 2000] = b"" if cut else bytes(2000)
    shard.write_bytes(content)
    with pytest.raises(stoker.StokerError, match=shard.name):
        list(stoker.DataLoader(stoker.PackedDataset(tmp_path), 8))


def test_a_newer_pack_is_refused(tmp_path):
    (tmp_path / "_manifest.json").write_text(json.dumps({"version": 99}))
    with pytest.raises(stoker.StokerError, match="newer stoker"):
        stoker.PackedDataset(tmp_path)


@pytest.fixture
def own_files(tmp_path):
    x, y = np.arange(600, dtype="f4").reshape(100, 6), np.arange(100)
    np.save(tmp_path / "c.npy", x)
    np.save(tmp_path / "fortran.npy", np.asfortranarray(x).astype(">f4"))
    for name, options in (("plain", {}), ("gzip", {"compression": "gzip", "chunks": (7, 4)})):
        with h5py.File(tmp_path / f"{name}.h5", "w") as file:
            file.create_dataset("x", data=x, **options)
            file["y"] = y
    lists = pa.FixedSizeListArray.from_arrays(x.ravel(), 6)
    pq.write_table(pa.table({"x": lists, "y": y}), tmp_path / "a.parquet", row_group_size=30)
    return tmp_path, x, y


@pytest.mark.parametrize("window", [None, 5])
@pytest.mark.parametrize("name", ["c.npy", "fortran.npy", "plain.h5", "gzip.h5", "a.parquet"])
def test_the_users_own_files(own_files, name, window):
    folder, x, y = own_files
    keys = [slice(n, n + 5) for n in range(0, 96, 3)] if window else range(100)
    rows = [x[key] if name.endswith("npy") else {"x": x[key], "y": y[key]} for key in keys]
    dataset = stoker.PackedDataset(folder / name, window=window, stride=3 if window else 1)
    assert_same(list(dataset), rows)
    for kind in (data.DataLoader, stoker.DataLoader):
        assert_same(batches(kind, dataset), batches(data.DataLoader, rows))


def test_spawned_workers_read_a_file(own_files):
    dataset = stoker.PackedDataset(own_files[0] / "gzip.h5", columns=["y"])
    loader = data.DataLoader(dataset, 100, num_workers=1, multiprocessing_context="spawn")
    assert next(iter(loader))["y"].tolist() == list(range(100))


def test_a_pickled_array_is_not_opened(tmp_path):
    np.save(tmp_path / "a.npy", np.array([io.BytesIO()], object))
    with pytest.raises(stoker.StokerError, match="Python objects"):
        stoker.PackedDataset(tmp_path / "a.npy")


def test_formats_are_compared_and_cleaned_up(tmp_path, monkeypatch):
    monkeypatch.setattr("stoker.storage.comparing.READ_SECONDS", 0.02)
    result = stoker.compare_formats(Calls(regular, 100), tmp_path)
    assert [(r.format, r.compression) for r in result.results if r.error] == []
    assert len(result.results) == 12 and all(r.speeds["shuffled_warm"] for r in result.results)
    assert "parquet zstd" in result.summary() and not list(tmp_path.iterdir())


class Stepped(data.Dataset):
    def __init__(self, fetch):
        self.fetch = fetch
        self.augment = lambda x: x + torch.rand(3)
        self.transform = self.tfidf = lambda x: x * 2

    def __len__(self):
        return 4

    def __getitem__(self, index):
        return self.fetch(self, torch.full((3,), index))


@pytest.mark.parametrize(
    ("fetch", "left_out", "wanted"),
    [
        (lambda d, x: (d.augment(x), d.tfidf(x)), ["augment"], [1, 2]),
        (lambda d, x: (d.augment(d.transform(x)), x), ["augment"], [2, 1]),
        (lambda d, x: (d.transform(d.augment(x)),), ["augment", "transform"], [1]),
    ],
)
def test_only_random_steps_and_later_ones_are_left_out(tmp_path, fetch, left_out, wanted):
    assert stoker.pack(Stepped(fetch), tmp_path).left_out == left_out
    assert [field[0] for field in stoker.PackedDataset(tmp_path)[1]] == wanted


def test_work_after_a_random_step_is_not_moved_before_it(tmp_path):
    with pytest.raises(stoker.StokerError, match="before its first random step"):
        stoker.pack(Stepped(lambda d, x: d.augment(x) - 5), tmp_path)


def test_a_loader_packs_only_the_rows_of_its_sampler(tmp_path):
    stoker.pack(data.DataLoader(Calls(int), 2, sampler=data.SubsetRandomSampler([5, 1])), tmp_path)
    assert list(stoker.PackedDataset(tmp_path)) == [1, 5]


def test_each_split_gets_a_pack(image_folder, tmp_path):
    for split in ("Training", "valid", "extra"):
        shutil.copytree(image_folder, tmp_path / "data" / split)
    shutil.rmtree(tmp_path / "data" / "valid" / "class0")
    pack = partial(stoker.pack, tmp_path / "data", out := tmp_path / "a")
    stoker.pack(Calls(int), out)
    with pytest.raises(stoker.StokerError, match="--force"):
        pack()
    result = pack(force=True)
    assert result.rows == 29 and result.not_packed == ["extra"] and "extra" in result.summary()
    assert sorted(path.name for path in out.iterdir()) == ["train", "val"]
    assert len(stoker.PackedDataset(out)) == 16
    assert {label for _, label in stoker.PackedDataset(out, split="val")} == {1, 2, 3}
    with pytest.raises(stoker.StokerError, match="being read"):
        stoker.pack(out, out, force=True)


def test_loaders_that_are_not_packed_are_named(tmp_path):
    result = stoker.pack({"train": Calls(int), "val": Calls(str)}, tmp_path)
    assert result.source == "dict['train'] (not dict['val'])"


def test_a_fixed_part_keeps_its_transform(image_folder, tmp_path):
    fixed = datasets.ImageFolder(image_folder, T.Compose([T.Resize((8, 8)), T.ToTensor()]))
    result = stoker.pack(fixed + datasets.ImageFolder(image_folder, RECIPE) + fixed, tmp_path)
    assert [(run.stop, run.left_out) for run in result.runs] == [
        (16, []),
        (32, ["transform"]),
        (48, []),
    ]
    assert "range(16, 32)" in result.summary()
    packed = list(stoker.PackedDataset(tmp_path))
    assert_same(packed[:16] + packed[32:], 2 * list(fixed))
    assert packed[16:32] == list(datasets.ImageFolder(image_folder))


def test_a_small_random_part_is_not_frozen(tmp_path):
    parts = [range(1000), Calls(lambda index: np.random.rand(), 1), range(1000)]
    with pytest.raises(stoker.StokerError, match="Calls gives other samples"):
        stoker.pack(data.ConcatDataset(parts), tmp_path)


@pytest.mark.parametrize("name", ["tensors", "subset", "array", "scalars", "table"])
def test_columns_are_packed_as_their_rows_would_be(tmp_path, name):
    x = torch.rand(40, 3, 2)
    tensors = data.TensorDataset(x.mT, x.bfloat16(), torch.arange(40))
    table = {"a": range(40), "b": [str(n) for n in range(40)], "c": [None, 1] * 20}
    pq.write_table(pa.table(table | {"d": [[1] * (n % 3) for n in range(40)]}), tmp_path / "a.pq")
    dataset = {
        "tensors": tensors,
        "subset": data.Subset(data.Subset(tensors, torch.randperm(40)), range(-9, 20)),
        "array": x.numpy().astype(">f4"),
        "scalars": np.arange(40).astype("M8[D]"),
        "table": stoker.PackedDataset(tmp_path / "a.pq"),
    }[name]
    stoker.pack(dataset, tmp_path / "bulk")
    stoker.pack(Calls(dataset.__getitem__, len(dataset)), tmp_path / "rows")
    assert_same(*(list(stoker.PackedDataset(tmp_path / way)) for way in ("bulk", "rows")))


def test_long_lists_keep_their_types(tmp_path):
    rows = [
        ([n] * 50 * n, [0.5] * 99, [True] * 99, [n, 0.5] * 50, [1.0 if n else 1] * 99, [2**63] * 99)
        for n in range(4)
    ]
    assert repr(list(stoker.PackedDataset(stoker.pack(rows, tmp_path)))) == repr(rows)


def test_too_many_rows_are_refused(tmp_path):
    with pytest.raises(stoker.StokerError, match="holds up to 10,000,000,000"):
        stoker.pack(Calls(int, 10**11), tmp_path)


def test_max_side_is_not_ignored(tmp_path):
    with pytest.raises(stoker.StokerError, match="hold none"):
        stoker.pack(Calls(regular), tmp_path, max_side=8)


def test_dates_and_paths_are_packed(tmp_path):
    rows = [(date(2020, 1, n), datetime(2020, 1, n, tzinfo=UTC), Path(f"a/{n}")) for n in (1, 2)]
    assert list(stoker.PackedDataset(stoker.pack(rows, tmp_path))) == rows


@pytest.mark.parametrize("name", ["class0/00000.jpg", "class2/small.png"])
def test_an_image_that_does_not_decode_is_named(image_folder, tmp_path, name):
    shutil.copytree(image_folder, tmp_path / "data")
    (tmp_path / "data" / name).write_bytes((image_folder / name).read_bytes()[:-2000])
    with pytest.raises(stoker.StokerError, match=f"{name} can't be decoded"):
        stoker.pack(tmp_path / "data", tmp_path / "a")


def test_a_bad_image_in_an_earlier_pack_is_named_by_its_row(tmp_path):
    stoker.pack([EncodedImage(b"<html>", "RGB", converted=True)], tmp_path)
    with pytest.raises(stoker.StokerError, match="image in row 0"):
        stoker.PackedDataset(tmp_path)[0]


@pytest.mark.filterwarnings("error:metadata on a dtype")
def test_what_other_writers_add_is_passed_over(tmp_path):
    pq.write_table(pa.table({"y": [1], "__index_level_0__": [7]}), tmp_path / "a.parquet")
    assert stoker.PackedDataset(tmp_path / "a.parquet")[0] == {"y": 1}
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["name"] = np.array([b"ab", b"c"])
    assert stoker.PackedDataset(tmp_path / "a.h5")[1] == {"name": b"c"}


def test_a_file_for_each_field_is_measured_on_fewer_samples(tmp_path, monkeypatch):
    monkeypatch.setattr("stoker.storage.comparing.READ_SECONDS", 0.02)
    monkeypatch.setattr("stoker.storage.comparing.SAMPLE_MEMBERS", 50)
    monkeypatch.setattr("stoker.storage.comparing.candidates", lambda: [("tar", None)])
    _, tar = stoker.compare_formats(np.zeros((200, 30_000), "u1"), tmp_path).results
    assert tar.bytes == pytest.approx(200 * 30_000, rel=0.1)


def test_formats_are_compared_if_the_transform_takes_one_field(tmp_path, monkeypatch):
    monkeypatch.setattr("stoker.storage.comparing.READ_SECONDS", 0.02)
    monkeypatch.setattr("stoker.storage.comparing.candidates", lambda: [("npy", None)])
    result = stoker.compare_formats(Stepped(lambda d, x: (d.augment(x), 0)), tmp_path)
    assert [r.error for r in result.results] == [None, None]
