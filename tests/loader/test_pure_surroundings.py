"""`@stoker.pure`: what a call reaches beyond its arguments is never stale either."""

import ctypes
import multiprocessing
import os
import random
import sys
import threading
import time
import types
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import h5py
import numpy as np
import pytest
import soundfile
import torch
from cv2 import imread
from PIL import Image
from same_batches import assert_same, ran
from torch.utils import data
from toy_data import Calls

import stoker
from stoker.cache import keys
from stoker.fallback import Event
from stoker.patching.pure_calls import ledger

COUNT = 3


@pytest.fixture(autouse=True)
def all_is_costly_and_settled(monkeypatch):
    monkeypatch.setattr(ledger, "HIT_SECONDS", -1.0)
    monkeypatch.setattr(keys, "SETTLE_SECONDS", 0)


def around(edit, sample, **options):
    """Two epochs before an edit and two after it, each as in torch. Gives what ran."""
    dataset = Calls(sample if hasattr(sample, "__wrapped__") else stoker.pure(sample), COUNT)
    loader, seen = stoker.DataLoader(dataset, COUNT, **options), []
    for step in (list, list, lambda: (time.sleep(0.02), edit()), list):
        step()
        seen.append(list(data.DataLoader(dataset, COUNT)))
        assert_same(list(loader), seen[-1])
    assert not seen[0][0].equal(seen[-1][0])
    return ran(loader)


def write_hdf5(path, array):
    with h5py.File(path, "w") as file:
        file["a"] = array


def read_hdf5(path):
    with h5py.File(path) as file:
        return file["a"][:]


def on_a_thread(path):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(np.load, path).result()


IMREAD = imread
FORMATS = {
    "npy": (np.save, lambda path: np.load(path)),
    "thread.npy": (np.save, on_a_thread),
    "pillow.png": (cv2.imwrite, lambda path: np.array(Image.open(path))),
    "opencv.png": (cv2.imwrite, lambda path: cv2.imread(path)),
    "by-name.png": (cv2.imwrite, lambda path: imread(path)),
    "h5": (write_hdf5, read_hdf5),
    "wav": (lambda path, it: soundfile.write(path, it / 9, 99), lambda it: soundfile.read(it)[0]),
}


@pytest.mark.parametrize(
    ("suffix", "options"),
    [*((it, {}) for it in FORMATS), ("npy", {"num_workers": 1}), ("h5", {"threads": 3})],
)
def test_a_file_whose_path_it_builds_is_read_again_when_it_is_rewritten(tmp_path, suffix, options):
    (write, read), root, before = FORMATS[suffix], str(tmp_path), cv2.imread
    for index in range(COUNT):
        write(f"{root}/{index}.{suffix}", np.full((2, 2), index, np.uint8))
    tally = around(
        lambda: write(f"{root}/1.{suffix}", np.full((2, 2), 7, np.uint8)),
        lambda index: read(f"{root}/{index}.{suffix}"),
        **options,
    )
    assert tally[Event.CACHE_HIT] == 3 * COUNT - 1
    assert cv2.imread is before and imread is IMREAD


@pytest.mark.parametrize(
    "look",
    [
        lambda root: len(os.listdir(root)),
        lambda root: len(list(root.glob("*.txt"))),
        lambda root: os.path.exists(f"{root}/a.txt"),
        lambda root: (root / "a.txt").is_file(),
    ],
)
def test_a_new_file_shows(tmp_path, look):
    tally = around((tmp_path / "a.txt").touch, lambda index: index + look(tmp_path))
    assert tally[Event.CACHE_HIT] == 2 * COUNT


def test_a_new_folder_and_a_new_size_show(tmp_path):
    (tmp_path / "a.txt").touch()
    for edit, sample in [
        ((tmp_path / "a").mkdir, lambda index: index + (tmp_path / "a").is_dir()),
        (
            lambda: os.truncate(tmp_path / "a.txt", 9),
            lambda i: i + os.path.getsize(tmp_path / "a.txt"),
        ),
    ]:
        assert around(edit, sample)[Event.CACHE_HIT] == 2 * COUNT


def test_a_file_that_was_written_a_moment_ago_is_known_by_its_content(tmp_path, monkeypatch):
    monkeypatch.setattr(keys, "SETTLE_SECONDS", 99)
    (tmp_path / "a").write_text("1")
    edit = lambda: (tmp_path / "a").write_text("2")  # noqa: E731
    tally = around(edit, lambda index: index + int(next(tmp_path.iterdir()).read_text()))
    assert tally[Event.CACHE_HIT] == 2 * COUNT


def test_a_file_that_it_writes_is_no_input(tmp_path):
    path = tmp_path / "log"

    def sample(index):
        with open(path, "a") as log:
            log.write("made\n")
        return index

    loader = stoker.DataLoader(Calls(stoker.pure(sample), COUNT), COUNT)
    assert_same(list(loader), list(loader))
    assert (tmp_path / "log").read_text() == "made\n" * COUNT


def read_natively(path):
    libc, content = ctypes.CDLL(None), ctypes.create_string_buffer(8192)
    libc.read(file := libc.open(path.encode(), 0), content, len(content))
    libc.close(file)
    return content.raw[0]


@pytest.mark.skipif(not os.path.exists("/proc/thread-self/io"), reason="reads are not counted")
def test_a_reader_that_stoker_doesnt_know_runs_each_time(tmp_path):
    def write(value):
        for index in range(COUNT):
            (tmp_path / str(index)).write_bytes(bytes([value]) * 8192)

    write(1)
    tally = around(lambda: write(2), lambda index: read_natively(f"{tmp_path}/{index}"))
    assert not tally[Event.CACHE_HIT] and "path as an argument" in "".join(tally.reasons)


def test_the_environment_shows(monkeypatch):
    edit = lambda: monkeypatch.setenv("GAIN", "2")  # noqa: E731
    assert around(edit, lambda index: int(os.getenv("GAIN", "1")))[Event.CACHE_HIT] == 2 * COUNT


def test_the_seed_shows():
    torch.manual_seed(0)
    tally = around(lambda: torch.manual_seed(1), lambda index: torch.initial_seed() + index)
    assert tally[Event.CACHE_HIT] == 2 * COUNT


def test_a_module_that_it_imports_shows(monkeypatch):
    monkeypatch.setitem(sys.modules, "own_settings", module := types.ModuleType("own_settings"))
    module.__file__, module.gain = __file__, 1

    def sample(index):
        from own_settings import gain

        return gain

    assert around(lambda: setattr(module, "gain", 2), sample)[Event.CACHE_HIT] == 2 * COUNT


@pytest.mark.parametrize("module", [types.ModuleType("built_settings"), soundfile])
def test_a_setting_in_a_built_module_or_a_library_shows(module, monkeypatch):
    monkeypatch.setattr(module, "config", types.SimpleNamespace(gain=1), raising=False)
    tally = around(lambda: setattr(module.config, "gain", 2), lambda index: module.config.gain)
    assert tally[Event.CACHE_HIT] == 2 * COUNT


def test_an_image_is_more_than_the_pixels_of_its_first_frame(tmp_path):
    image = Image.effect_noise((64, 64), 50)
    for index in range(COUNT):
        image.save(tmp_path / f"{index}.tif", save_all=True, append_images=[image] * index)
        image.save(tmp_path / f"{index}.jpg")

    def small(image):
        image.draft("L", (8, 8))
        return np.array(image)

    for suffix, read, hits in [
        ("tif", lambda image: image.n_frames, 1),
        ("jpg", lambda image: image.filename, COUNT),
        ("jpg", small, 0),
    ]:
        cached, paths = stoker.pure(read), sorted(tmp_path.glob(f"*.{suffix}"))
        dataset = Calls(lambda index, f=cached, paths=paths: f(Image.open(paths[index])), COUNT)
        loader = stoker.DataLoader(dataset, COUNT)
        assert_same([*loader, *loader], 2 * list(data.DataLoader(dataset, COUNT)))
        assert ran(loader)[Event.CACHE_HIT] >= hits


def test_a_result_made_without_gradients_serves_no_call_that_has_them():
    layer = torch.nn.Linear(1, 1)
    embed = stoker.pure(lambda index: layer(torch.ones(1)))
    loader = stoker.DataLoader(Calls(embed, COUNT), COUNT)
    with torch.no_grad():
        list(loader)
    assert next(iter(loader)).requires_grad


def test_the_globals_of_an_installed_function_show():
    space = {"__name__": "own_package", "GAIN": 1, "stoker": stoker}
    source = "def gain(): return GAIN\n@stoker.pure\ndef sample(index): return gain()"
    exec(compile(source, str(Path("/", "site-packages", "own_package.py")), "exec"), space)
    assert around(lambda: space.update(GAIN=2), space["sample"])[Event.CACHE_HIT] == 2 * COUNT


@pytest.mark.parametrize(
    "holder",
    [lambda: lambda: 0, threading.local, type("Gains", (), {"__module__": "logging_setup"})],
    ids=["a function", "a thread's own", "a module that is named like a library"],
)
def test_an_attribute_shows(holder):
    (held := holder()).gain = 1
    around(lambda: setattr(held, "gain", 2), lambda index: held.gain)


def test_state_in_a_manager_shows():
    with multiprocessing.get_context("fork").Manager() as manager:
        shared = manager.dict(gain=1)
        around(lambda: shared.update(gain=2), lambda index: shared["gain"])


def test_state_that_cant_be_indexed_raises_nothing():
    matrix, gain = torch.eye(3).to_mkldnn(), [1]
    around(lambda: gain.insert(0, 2), lambda index: matrix.to_dense()[index] * gain[0])


@pytest.mark.parametrize(
    "make", [lambda it: np.random.default_rng(it), lambda it: random.Random(it)]
)
def test_a_generator_that_it_makes_needs_a_seed(make):
    seeded = stoker.DataLoader(Calls(stoker.pure(lambda i: make(i).random()), COUNT), COUNT)
    assert_same(list(seeded), list(seeded))
    assert ran(seeded)[Event.CACHE_HIT] == COUNT
    with pytest.raises(stoker.StokerError, match="a generator with no seed"):
        list(stoker.DataLoader(Calls(stoker.pure(lambda i: make(None).random()), COUNT), COUNT))


def test_a_random_state_needs_a_seed():
    def sample(index):
        return np.random.RandomState().rand()

    with pytest.raises(stoker.StokerError, match="a generator with no seed"):
        list(stoker.DataLoader(Calls(stoker.pure(sample), COUNT), COUNT))


def test_a_call_that_seeds_a_global_generator_runs_each_time():
    seeding = stoker.pure(lambda index: random.seed(index) if index > 1 else None)
    dataset = Calls(lambda index: seeding(index) or (index > 1 and random.random()) + 0.0, 4)
    loader, wanted = stoker.DataLoader(dataset, 4), list(data.DataLoader(dataset, 4))
    assert_same([list(loader), list(loader)], [wanted] * 2)


def test_a_mapped_file_is_not_copied_into_the_cache(tmp_path):
    np.save(path := tmp_path / "a.npy", np.arange(9))
    mapped = stoker.pure(lambda: np.load(path, mmap_mode="r"))
    loader = stoker.DataLoader(Calls(lambda index: str(mapped().filename), COUNT), COUNT)
    assert list(loader) == [[str(path)] * COUNT]
