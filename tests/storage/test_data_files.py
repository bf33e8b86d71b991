"""Users' own .npz, HDF5, MATLAB, tar and Hugging Face files."""

import io
import json
import os
import pickle
import tarfile

import h5py
import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from PIL import Image
from same_batches import assert_same
from torch.utils import data
from torchvision import transforms as T
from torchvision.transforms import v2

import stoker
from stoker.cli import main

PIXELS = np.random.default_rng(0).integers(256, size=(12, 10, 9, 3), dtype="u1")
X, Y = np.arange(60, dtype="f4").reshape(12, 5), np.arange(12) % 3


def saved(path, arrays):
    if path.suffix == ".npz":
        np.savez(path, **arrays)
    elif path.suffix == ".mat":
        pytest.importorskip("hdf5storage").savemat(str(path), arrays, store_python_metadata=False)
    else:
        with h5py.File(path, "w") as file:
            file.update(arrays)
    return path


def column(dataset, name):
    return np.array([row[name] for row in dataset])


def encoded(pixels, kind="PNG", **options):
    Image.fromarray(pixels).save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz(tmp_path, save):
    arrays = {"x": X, "y": Y, "f": np.asfortranarray(X).astype(">f4"), "s": Y.astype(str)}
    save(tmp_path / "a.npz", **arrays)
    dataset = pickle.loads(pickle.dumps(stoker.PackedDataset(tmp_path / "a.npz")))
    assert all(np.array_equal(column(dataset, name), arrays[name]) for name in arrays)
    assert_same(list(stoker.DataLoader(dataset, 5)), list(data.DataLoader(dataset, 5)))


def test_a_pickle_in_an_npz_is_not_opened(tmp_path):
    path = saved(tmp_path / "a.npz", {"x": X, "meta": np.array([{}] * 12)})
    with pytest.raises(stoker.StokerError, match=r"pickled.*--columns"):
        stoker.PackedDataset(path)
    assert len(stoker.PackedDataset(path, columns=["x"])) == 12


@pytest.mark.parametrize(
    ("suffix", "spelling"),
    [(".h5", "{split}/{name}"), (".h5", "{name}/{split}"), (".npz", "{name}_{split}")],
)
@pytest.mark.parametrize("cut", [6, 8])
def test_splits_and_classes_in_one_file(tmp_path, suffix, spelling, cut):
    arrays = {"classes": np.array([b"a", b"b", b"c"]), "mean": X.mean(0)}
    for split, rows in (("train", slice(cut)), ("test", slice(cut, None))):
        arrays |= {spelling.format(split=split, name=n): a[rows] for n, a in (("x", X), ("y", Y))}
    path = saved(tmp_path / f"a{suffix}", arrays)
    assert stoker.pack(path, tmp_path / "pack").not_packed == ["mean"]
    for place in (path, tmp_path / "pack"):
        train, test = stoker.PackedDataset(place), stoker.PackedDataset(place, split="test")
        assert np.array_equal(column(train, "x"), X[:cut]) and test.classes == ["a", "b", "c"]
        assert np.array_equal(column(test, "y"), Y[cut:])
    whole_name = spelling.format(split="test", name="y")
    assert np.array_equal(
        column(stoker.PackedDataset(path, columns=[whole_name]), whole_name), Y[cut:]
    )


def test_classes_in_an_attribute(tmp_path):
    with h5py.File(saved(tmp_path / "a.h5", {"y": Y}), "a") as file:
        file.attrs["class_names"] = ["a", "b", "c"]
    assert stoker.PackedDataset(tmp_path / "a.h5").classes == ["a", "b", "c"]


def test_masks_beside_the_data_are_no_splits(tmp_path):
    arrays = {"x": X, "train_mask": Y > 0, "test_mask": Y == 0, "class_names": ["a", "b", "c"]}
    dataset = stoker.PackedDataset(saved(tmp_path / "a.h5", arrays))
    assert sorted(dataset[0]) == ["test_mask", "train_mask", "x"] and dataset.classes[2] == "c"


@pytest.mark.parametrize(
    ("spelling", "name"),
    [("{}", "data"), ("img_{:03}", "img"), ("images/{}.png", "images"), ("s{}/image", "image")],
)
def test_a_dataset_for_each_image(tmp_path, spelling, name):
    path = saved(tmp_path / "a.h5", {spelling.format(n): p for n, p in enumerate(PIXELS)})
    with h5py.File(path, "a") as file:
        for number, label in enumerate(Y):
            file[spelling.format(number)].attrs["label"] = label
    for place in (path, stoker.pack(path, tmp_path / "pack")):
        assert np.array_equal(column(stoker.PackedDataset(place), name), PIXELS)
        assert np.array_equal(column(stoker.PackedDataset(place), "label"), Y)


def test_encoded_images_with_an_array_of_labels(tmp_path):
    files = {f"images/{n}.png": np.frombuffer(encoded(p), "u1") for n, p in enumerate(PIXELS)}
    dataset = stoker.PackedDataset(saved(tmp_path / "a.h5", files | {"labels": Y}))
    assert np.array_equal(column(dataset, "images"), PIXELS)
    assert np.array_equal(column(dataset, "labels"), Y)


@pytest.mark.parametrize(
    ("names", "values"),
    [
        ([f"scan{n}" for n in range(3)], PIXELS[..., 0] / 2),
        (["cat/0", "cat/1", "dog/0", "dog/1"], PIXELS),
        (["alice", "bob"], PIXELS),
    ],
)
def test_arrays_that_may_be_samples_or_columns(tmp_path, names, values):
    path = saved(tmp_path / "a.h5", dict(zip(names, values, strict=False)))
    try:
        rows = stoker.PackedDataset(path)
    except stoker.StokerError as error:
        assert "--columns" in str(error)
        rows = stoker.PackedDataset(path, columns=["*"])
    assert np.array_equal(column(rows, "data"), values[: len(names)])
    assert len(stoker.PackedDataset(path, columns=names)) == 10


def test_numbered_columns_stay_columns(tmp_path):
    arrays = {"view1": PIXELS, "view2": PIXELS, "ch1": Y, "ch2": Y, "ch3": Y}
    assert stoker.PackedDataset(saved(tmp_path / "a.h5", arrays))[0].keys() == arrays.keys()


def test_matlab(tmp_path):
    names = np.array([f"näme {n}" for n in range(12)], object)
    arrays = {"X": X, "y": Y[:, None], "ok": Y > 0, "z": X * 1j, "names": names, "rate": 100.0}
    arrays |= {"images": np.moveaxis(PIXELS, 0, -1), "classes": np.array(["a", "bc", "d"], object)}
    dataset = stoker.PackedDataset(saved(tmp_path / "a.mat", arrays))
    wanted = {"X": X, "y": Y, "ok": Y > 0, "z": X * 1j, "names": names, "images": PIXELS}
    assert dataset[0].keys() == wanted.keys() and dataset.classes == ["a", "bc", "d"]
    assert all(np.array_equal(column(dataset, name), wanted[name]) for name in wanted)
    with pytest.raises(stoker.StokerError, match="images:first or images:last"):
        stoker.PackedDataset(tmp_path / "a.mat", columns=["images"])
    images = stoker.PackedDataset(tmp_path / "a.mat", columns=["images:last"])
    assert np.array_equal(column(images, "images"), PIXELS)


def test_an_older_matlab_file_is_named_as_one(tmp_path):
    pytest.importorskip("scipy.io").savemat(tmp_path / "a.mat", {"X": X})
    with pytest.raises(stoker.StokerError, match=r"-v7\.3"):
        stoker.PackedDataset(tmp_path / "a.mat")


def test_webdataset_shards(tmp_path):
    import webdataset

    (folder := tmp_path / "shards").mkdir()
    for name, rows in (("train-000", range(5)), ("train-001", range(5, 9)), ("val-000", [9])):
        with webdataset.TarWriter(str(folder / f"{name}.tar")) as writer:
            for n in rows:
                sample = {"__key__": f"a.b/{n}", "jpg": encoded(PIXELS[n], "JPEG"), "cls": n}
                sample |= {"seg.png": encoded(PIXELS[n, ..., 0]), "json": {"n": n}, "npy": X[n]}
                writer.write(sample | {"pkl": b"not a pickle"} | ({"txt": "é"} if n else {}))
    for place in (folder, stoker.pack(folder, tmp_path / "pack")):
        train = stoker.PackedDataset(place)
        assert column(train, "cls").tolist() == list(range(9)) and train[0]["txt"] is None
        assert np.array_equal(column(train, "seg.png"), PIXELS[:9, ..., 0])
        assert np.array_equal(column(train, "npy"), X[:9])
        wanted = {"__key__": "a.b/6", "json": {"n": 6}, "pkl": b"not a pickle", "txt": "é"}
        assert {key: train[6][key] for key in wanted} == wanted
    train = stoker.PackedDataset(folder, T.ToTensor(), columns=["jpg", "cls"])
    assert_same(list(stoker.DataLoader(train, 4)), list(data.DataLoader(train, 4)))
    with tarfile.open(folder / "val-000.tar") as tar:
        os.truncate(folder / "val-000.tar", tar.getmembers()[2].offset)
    with pytest.raises(stoker.StokerError, match=r"val-000\.tar is damaged"):
        stoker.PackedDataset(folder / "val-000.tar")


def test_hugging_face_images_and_classes(tmp_path):
    import datasets

    turned = Image.Exif()
    turned[0x0112] = 6
    files = [encoded(PIXELS[0], "JPEG"), encoded(PIXELS[1], "JPEG", exif=turned)]
    files = [{"bytes": file, "path": None} for file in (*files, encoded(PIXELS[2, ..., 0]))]
    features = {"image": datasets.Image("RGB"), "label": datasets.ClassLabel(names=["a", "b"])}
    features |= {"more": [datasets.Image()], "rare": datasets.Image()}
    rows = {"image": files, "label": [0, 1, 0], "more": [files, [], files[:1]]}
    rows["rare"] = [None, files[2], None]
    theirs = datasets.Dataset.from_dict(rows, datasets.Features(features))
    theirs.to_parquet(path := tmp_path / "a.parquet")

    def pixels(row):
        images = [row["image"], *row["more"], row["rare"]]
        return [image and (image.mode, image.size, image.tobytes()) for image in images]

    packs = [stoker.pack(source, tmp_path / str(n)) for n, source in enumerate((path, theirs))]
    for ours in map(stoker.PackedDataset, (path, *packs)):
        assert list(map(pixels, ours)) == list(map(pixels, theirs)) and ours.classes == ["a", "b"]
    assert any(files[0]["bytes"] in file.read_bytes() for file in (tmp_path / "0").glob("*.npy"))
    steps = v2.Compose([v2.Resize((4, 4)), v2.ToImage()])
    (batch,) = stoker.DataLoader(stoker.PackedDataset(path, steps, columns=["image", "label"]), 3)
    assert batch["image"].shape == (3, 3, 4, 4) and batch["image"].dtype == torch.uint8
    pq.write_table(pq.read_table(path).replace_schema_metadata(), tmp_path / "b.parquet")
    assert stoker.PackedDataset(tmp_path / "b.parquet")[2]["image"].size == (9, 10)


def test_columns_on_the_command_line(tmp_path, capsys):
    path = str(saved(tmp_path / "a.h5", {"x": X, "y": Y, "mean": X.mean(0)}))
    assert main(["pack", path, str(tmp_path / "out")]) == 2
    assert "--columns" in capsys.readouterr().err
    assert main(["pack", "--columns", "x,y", path, str(tmp_path / "out")]) == 0
    assert list(stoker.PackedDataset(tmp_path / "out")[0]) == ["x", "y"]
    assert main(["check", "--columns=x,y", "--json", str(tmp_path / "a.json"), path]) == 0
    assert json.loads((tmp_path / "a.json").read_text())["splits"][0]["samples_seen"] == 12
    assert main(["check", "--columns", "x", "module:name"]) == 2
