"""Files that the user's code decodes with other libraries: cached, and never stale."""

import time

import h5py
import numpy as np
import pandas as pd
import pytest
import torch
from same_batches import assert_same, ran
from scipy.io import loadmat, savemat
from torch.utils import data
from toy_data import Calls

import stoker
from stoker.cache import values
from stoker.cache.keys import SETTLE_SECONDS
from stoker.cache.store import Cache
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
}


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    made = {name: tmp_path_factory.mktemp(name) for name in READERS}
    for folder in made.values():
        write(folder, 0)
    time.sleep(SETTLE_SECONDS)
    return made


@pytest.mark.parametrize("name", READERS)
def test_a_decoder_gives_fresh_copies_of_the_files_content(folders, name):
    read, folder = READERS[name], folders[name]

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


def test_stored_values_come_back_whole_and_own_their_memory():
    row, cache = np.arange(6.0), Cache()
    value = {
        "twice": (row, row),
        "layouts": [np.ones((3, 4)).T, np.array(3), np.ones(0), row.astype(">f4"), np.array(["a"])],
        "tensors": [
            torch.rand(4, 5, 3).permute(2, 0, 1),
            torch.tensor(2),
            torch.rand(3).bfloat16(),
        ],
        "many": [np.full(2, n) for n in range(1500)],
    }
    values.put(cache, b"key", values.serialized(value))
    back = values.get(cache, b"key")
    assert_same(back, value)
    assert back["twice"][0] is back["twice"][1] and back["twice"][0].flags.owndata
    assert back["tensors"][2].resize_(999).shape == (999,)
