"""Files that the user's code decodes with other libraries: cached, and never stale."""

import shutil
import time

import cv2
import h5py
import imageio.v2
import imageio.v3
import librosa
import matplotlib.pyplot
import numpy as np
import pandas as pd
import pytest
import skimage.io
import soundfile
import torch
import torchaudio
import torchvision
from PIL import Image
from same_batches import assert_same, ran
from scipy.io import loadmat, savemat
from torch.utils import data
from toy_data import Calls

import stoker
from stoker.adapters import adapter_for
from stoker.cache import keys, store
from stoker.fallback import Event


def write(folder, seed):
    table = np.random.default_rng(seed).integers(99, size=(700, 6)) / 2
    np.savetxt(folder / "a.txt", table, delimiter=",")
    np.savez_compressed(folder / "a.npz", x=table, y=-table)
    savemat(folder / "a.mat", {"x": table}, do_compression=True)
    with h5py.File(folder / "a.h5", "w") as file:
        file.create_dataset("x", data=table, chunks=(9, 4), compression="gzip")
        file.create_dataset("y", data=table[:, 0].astype(">i2"), chunks=(5,), compression="gzip")
        file["plain"] = table
    noise = np.random.default_rng(seed).random((120, 160, 3))
    Image.fromarray((noise * 255).astype(np.uint8)).save(folder / "a.png")
    Image.fromarray((noise * 255).astype(np.uint8)).save(folder / "a.jpg")
    soundfile.write(folder / "a.flac", noise.ravel() - 0.5, 16_000)


def encoded(path):
    return torch.frombuffer(bytearray(path.read_bytes()), dtype=torch.uint8)


def from_hdf5(folder, index):
    with h5py.File(folder / "a.h5") as file:
        x = file["x"]
        return x[index], x[index, :], x[index, 2], x[-1], file["y"][index], file["plain"][index]


READERS = {
    "loadtxt": lambda f, i: np.loadtxt(
        f / "a.txt", delimiter=",", skiprows=i % 2, dtype=np.float32
    ),
    "read_csv": lambda f, i: pd.read_csv(f / "a.txt", usecols=[i % 2, 3]).to_numpy().copy(),
    "npz": lambda f, i: np.load(f / "a.npz")["xy"[i % 2]],
    "loadmat": lambda f, i: loadmat(f / "a.mat")["x"],
    "hdf5": from_hdf5,
    "genfromtxt": lambda f, i: np.genfromtxt(f / "a.txt", delimiter=","),
    "cv2.imread": lambda f, i: cv2.imread(str(f / "a.jpg"), i % 2),
    "cv2.imdecode": lambda f, i: cv2.imdecode(np.fromfile(f / "a.png", np.uint8), 1),
    "read_image": lambda f, i: torchvision.io.read_image(f / "a.png").contiguous(),
    "decode_image": lambda f, i: torchvision.io.decode_image(f / "a.jpg").contiguous(),
    "decode_jpeg": lambda f, i: torchvision.io.decode_jpeg(encoded(f / "a.jpg")).contiguous(),
    "decode_png": lambda f, i: torchvision.io.decode_png(encoded(f / "a.png")).contiguous(),
    "skimage": lambda f, i: skimage.io.imread(f / "a.png"),
    "imageio.v2": lambda f, i: np.asarray(imageio.v2.imread(f / "a.png")),
    "imageio.v3": lambda f, i: imageio.v3.imread(f / "a.jpg"),
    "matplotlib": lambda f, i: matplotlib.image.imread(f / "a.png"),
    "pyplot": lambda f, i: matplotlib.pyplot.imread(f / "a.png"),
    "soundfile": lambda f, i: soundfile.read(f / "a.flac", dtype="float32"),
    "librosa": lambda f, i: librosa.load(f / "a.flac", sr=None),
    "torchaudio": lambda f, i: torchaudio.load(f / "a.flac"),
}


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    made = {name: tmp_path_factory.mktemp(name) for name in READERS}
    for folder in made.values():
        write(folder, 0)
    time.sleep(keys.SETTLE_SECONDS)
    return made


@pytest.mark.parametrize("name", READERS)
def test_a_decoder_gives_fresh_copies_of_the_files_content(folders, name, monkeypatch):
    read, folder = READERS[name], folders[name]
    if name == "torchaudio" and not shutil.which("ffmpeg"):
        pytest.skip("needs FFmpeg")
    # Otherwise a library that decodes through Pillow would show Pillow's hits.
    monkeypatch.setattr(adapter_for("PIL"), "caching", lambda survey: ())

    def sample(index):
        values = read(folder, index)
        values[0][...] += index
        return values

    dataset = Calls(sample, 20)
    loader, reference = (
        kind(dataset, 4, collate_fn=list) for kind in (stoker.DataLoader, data.DataLoader)
    )
    for _ in range(2):
        assert_same(list(loader), list(reference))
    assert ran(loader)[Event.CACHE_HIT]
    write(folder, 1)
    assert_same(list(loader), list(reference))


def test_hdf5_rows_of_a_block_that_spans_the_stores_chunks(tmp_path, monkeypatch):
    monkeypatch.setattr(keys, "SETTLE_SECONDS", 0)
    shape = 4, 2**store.CHUNK_BITS * 2 // 5
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("x", shape, "u1", chunks=(4, 4096), compression="lzf", fillvalue=7)
    with h5py.File(tmp_path / "a.h5") as file:
        loader = stoker.DataLoader(Calls(lambda index: int(file["x"][index].min()), 4), 4)
        assert [batch.tolist() for _ in range(2) for batch in loader] == [[7] * 4] * 2
    assert ran(loader)[Event.CACHE_HIT] == 7


@pytest.mark.filterwarnings("ignore:The 'future.infer_string' option")
def test_a_table_is_read_again_under_other_options_of_pandas(tmp_path, monkeypatch):
    monkeypatch.setattr(keys, "SETTLE_SECONDS", 0)
    (tmp_path / "a.csv").write_text("name\n" + "text\n" * 500)
    dataset = Calls(lambda _: str(pd.read_csv(tmp_path / "a.csv")["name"].dtype), 4)
    loader = stoker.DataLoader(dataset, 4)
    for infers in (True, False):
        with pd.option_context("future.infer_string", infers):
            assert list(loader) == list(data.DataLoader(dataset, 4))
    assert ran(loader)[Event.CACHE_HIT]
