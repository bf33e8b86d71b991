"""The cache's tier on disk."""

import math
import os
import pickle
import resource
import shutil
import signal
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
import pytest
import soundfile
import torch
from PIL import Image
from same_batches import assert_as_in_torch, assert_same, ran
from torch.utils import data
from torchvision import transforms as v1
from torchvision.datasets import ImageFolder
from torchvision.io import read_image
from toy_data import Calls

import stoker
from stoker.cache import budget, disk, disk_space, file_systems, job, plain_values, versions
from stoker.cache.disk import Disk, NewEntry
from stoker.cache.keys import SETTLE_SECONDS, key_of_identity
from stoker.decoding import disk_caching, sources
from stoker.errors import StokerError
from stoker.fallback import Event, Tally
from stoker.loader import swap
from stoker.patching.pure_calls import ledger

TRAIN = v1.Compose([v1.RandomResizedCrop(16), v1.ToTensor()])
EVAL, OTHER = (v1.Compose([v1.Resize((side, side)), v1.ToTensor()]) for side in (20, 24))
DECODES = (Event.KERNEL_DECODE, Event.PILLOW_DECODE)
COUNT = 8


@pytest.fixture(autouse=True)
def untimed(monkeypatch):
    """Every result is worth keeping, however busy the machine is."""
    monkeypatch.setattr(disk, "TRIAL_SECONDS", math.inf)
    monkeypatch.setattr(budget, "COPYING_BYTES_A_SECOND", math.inf)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("files"), np.random.default_rng(0)
    (folder / "a").mkdir()
    for number in range(COUNT):
        image = Image.fromarray(rng.integers(256, size=(60, 80, 3), dtype="u1"))
        image.save(folder / "a" / f"{number}.{'png' if number % 2 else 'jpg'}")
        soundfile.write(folder / f"{number}.flac", rng.random(999) - 0.5, 8000)
        np.savez_compressed(folder / f"{number}.npz", x=rng.random((9, 9)).T)
    shutil.copy(folder / "0.npz", folder / "rewritten.npz")
    time.sleep(SETTLE_SECONDS)
    return folder


def image_path(folder, index):
    return sorted((folder / "a").iterdir())[index]


def new_run(dataset, cache_dir, epochs=1, workers=0, **options):
    """With an empty memory cache. It must give torch's batches, and returns what ran."""
    job.leave()

    def run(kind):
        own = {"cache_dir": cache_dir, **options} if kind is stoker.DataLoader else {}
        run.loader = kind(dataset, 4, num_workers=workers, **own)
        return [list(run.loader) for _ in range(epochs)]

    assert_as_in_torch(run)
    return ran(run.loader)


def entries(cache_dir):
    return sorted(Path(cache_dir).glob("*/??/*"))


DATASETS = {
    "whole": lambda f: ImageFolder(f, TRAIN),
    "first steps": lambda f: ImageFolder(f, EVAL),
    "lazy": lambda f: Calls(lambda i: TRAIN(Image.open(image_path(f, i)).convert("RGB")), COUNT),
    "pixels": lambda f: Calls(lambda i: np.array(Image.open(image_path(f, i))), COUNT),
    "cv2": lambda f: Calls(lambda i: cv2.imread(str(image_path(f, i))), COUNT),
    "tensor": lambda f: Calls(lambda i: read_image(image_path(f, i)), COUNT),
    "sound": lambda f: Calls(lambda i: soundfile.read(f / f"{i}.flac"), COUNT),
    "npz": lambda f: Calls(lambda i: np.load(f / f"{i}.npz")["x"], COUNT),
}


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("name", DATASETS)
def test_a_second_run_decodes_nothing(folder, tmp_path, name, workers):
    dataset = DATASETS[name](folder)
    assert not new_run(dataset, tmp_path, workers=workers)[Event.DISK_HIT]
    tally = new_run(dataset, tmp_path, epochs=3, workers=workers)
    assert (tally[Event.DISK_HIT], tally[Event.CACHE_HIT]) == (2 * COUNT, COUNT)
    assert not tally.reasons and not any(map(tally.get, DECODES))
    assert bool(tally[Event.WHOLE_BATCH]) == isinstance(dataset, ImageFolder)


def test_spawned_workers_have_it(folder, tmp_path):
    dataset = ImageFolder(folder, EVAL)
    new_run(dataset, tmp_path)
    assert (
        new_run(dataset, tmp_path, 1, 1, multiprocessing_context="spawn")[Event.DISK_HIT] == COUNT
    )


def test_it_serves_with_no_cache_in_memory(folder, tmp_path):
    tally = new_run(ImageFolder(folder, TRAIN), tmp_path, epochs=4, cache=False)
    assert (tally[Event.DISK_HIT], tally[Event.CACHE_HIT]) == (3 * COUNT, 0)


def test_enable_gives_it_to_every_loader(folder, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(swap, "_swapped", True)  # torch's own loaders are left alone.
    monkeypatch.setattr(swap, "_overrides", {})
    stoker.enable(cache_dir=tmp_path)
    for _ in range(2):
        job.leave()
        list(loader := stoker.DataLoader(ImageFolder(folder, EVAL), 4))
    assert f"disk cache hits: {COUNT}" in " ".join(loader.explain().split())


def test_other_first_steps_make_it_keep_whole_images(folder, tmp_path):
    runs = [new_run(ImageFolder(folder, steps), tmp_path) for steps in (EVAL, OTHER, EVAL, TRAIN)]
    assert [tally[Event.DISK_HIT] for tally in runs] == [0, 0, COUNT, COUNT]


@pytest.mark.parametrize(
    ("name", "owner", "attribute", "upgraded"),
    [
        ("whole", versions, "of_pillow", lambda: b"99"),
        ("first steps", disk_caching, "_KERNELS", 2**23 + 1),
        ("cv2", cv2, "__version__", "99"),
    ],
)
def test_an_upgrade_is_a_miss(folder, tmp_path, monkeypatch, name, owner, attribute, upgraded):
    monkeypatch.setattr(versions, "of_library", versions.of_library.__wrapped__)
    dataset = DATASETS[name](folder)
    new_run(dataset, tmp_path)
    monkeypatch.setattr(owner, attribute, upgraded)
    assert [new_run(dataset, tmp_path)[Event.DISK_HIT] for _ in range(2)] == [0, COUNT]


@pytest.mark.parametrize("package", ["nibabel", "pydicom", "pylibjpeg_libjpeg", "python_gdcm"])
def test_an_upgrade_of_what_another_library_decodes_with_counts(tmp_path, monkeypatch, package):
    monkeypatch.syspath_prepend(tmp_path)
    before = versions._backends.__wrapped__()
    (tmp_path / f"{package}-99.dist-info").mkdir()
    assert versions._backends.__wrapped__() != before


def test_another_precision_of_products_is_a_miss(folder, tmp_path):
    dataset = DATASETS["cv2"](folder)
    torch.set_float32_matmul_precision("medium")
    try:
        assert [new_run(dataset, tmp_path)[Event.DISK_HIT] for _ in range(2)] == [0, COUNT]
    finally:
        torch.set_float32_matmul_precision("highest")
    assert not new_run(dataset, tmp_path)[Event.DISK_HIT]


def read_or_none(path):
    return cv2.imread(path)


@pytest.mark.parametrize("read", [read_or_none, stoker.pure(read_or_none)], ids=["plain", "pure"])
def test_a_read_that_failed_once_is_tried_again(folder, tmp_path, monkeypatch, read):
    monkeypatch.setattr(ledger.Ledger, "pays", lambda *_: True)
    paths, limits = sorted(map(str, folder.glob("a/*"))), resource.getrlimit(resource.RLIMIT_NOFILE)
    failing = {COUNT - 1}

    def sample(index):
        resource.setrlimit(resource.RLIMIT_NOFILE, (0, limits[1]) if index in failing else limits)
        try:
            return read(paths[index])
        finally:
            resource.setrlimit(resource.RLIMIT_NOFILE, limits)

    job.leave()
    loader = stoker.DataLoader(Calls(sample, COUNT), None, cache_dir=tmp_path)
    assert list(loader)[-1] is None
    failing.clear()
    assert_same(list(loader), list(data.DataLoader(loader.dataset, None)))
    assert ran(loader)[Event.CACHE_HIT] >= COUNT - 1
    assert new_run(loader.dataset, tmp_path)[Event.DISK_HIT] or read is not read_or_none


def test_a_rewritten_file_is_read_again(folder, tmp_path):
    dataset = Calls(lambda i: np.load(folder / "rewritten.npz")["x"], 1)
    new_run(dataset, tmp_path)
    shutil.copy(folder / "1.npz", folder / "rewritten.npz")
    assert entries(tmp_path) and not new_run(dataset, tmp_path)[Event.DISK_HIT]


def test_keys_hold_when_device_numbers_change(tmp_path, monkeypatch):
    def path(minor, kind, source):
        table = f"40 2 0:{minor} / /data rw shared:1 - {kind} {source} rw\n"
        monkeypatch.setattr(Path, "read_bytes", lambda _: table.encode())
        file_systems.name_of.cache_clear()
        key = key_of_identity(0o100644, os.makedev(0, minor), 1, 2, 3, 4)
        file_systems.name_of.cache_clear()
        return Disk(tmp_path).path_of(key, b"")

    assert path(50, "nfs4", "a:/x") == path(51, "nfs4", "a:/x") != path(51, "nfs4", "b:/x")
    # Its inode numbers may be others in the next job.
    assert path(50, "fuse.s3fs", "s3fs") != path(50, "fuse.s3fs", "s3fs")


def test_damaged_entries_are_replaced(folder, tmp_path):
    dataset = ImageFolder(folder, TRAIN)
    new_run(dataset, tmp_path)
    empty, cut, flipped, swapped, other, *_ = entries(tmp_path)
    empty.write_bytes(b"")
    cut.write_bytes(cut.read_bytes()[:-1])
    flipped.write_bytes(flipped.read_bytes()[:-9] + bytes(9))
    shutil.copy(other, swapped)
    next(tmp_path.glob("*/usage")).write_bytes(b"damaged")
    tally = new_run(dataset, tmp_path)
    assert tally.reasons == {"an entry of the disk cache was damaged": 4}
    assert new_run(dataset, tmp_path)[Event.DISK_HIT] == COUNT


def test_it_may_be_deleted_during_a_run(folder, tmp_path):
    dataset, cache_dir = ImageFolder(folder, EVAL), tmp_path / "a" / "b"
    loader = stoker.DataLoader(dataset, 4, cache=False, cache_dir=cache_dir)
    for _ in range(2):
        for batch, wanted in zip(loader, data.DataLoader(dataset, 4), strict=True):
            assert_same(batch, wanted)
            shutil.rmtree(tmp_path / "a")


def test_a_failing_disk_costs_only_speed(folder, tmp_path):
    dataset, limits = ImageFolder(folder, TRAIN), resource.getrlimit(resource.RLIMIT_FSIZE)
    (tmp_path / "file").touch()
    (reason,) = new_run(dataset, tmp_path / "file" / "below").reasons
    assert reason == "the disk cache could not be written: Not a directory"
    tier, tally = Disk(tmp_path), Tally()
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))  # A write stops half way.
    try:
        tier.write([NewEntry(tier.path_of(b"a", b""), [bytes(99_000)])], tally)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert tally.reasons and not entries(tmp_path)


def test_it_leaves_the_disk_room(folder, tmp_path, monkeypatch):
    nearly_full = os.statvfs_result((4096, 4096, 10**6, 10**5, 10**5, 0, 0, 0, 0, 255))
    monkeypatch.setattr(os, "statvfs", lambda path: nearly_full)
    tally = new_run(ImageFolder(folder, TRAIN), tmp_path, cache_dir_size="1TB")
    assert list(tally.reasons) == ["the disk cache is full"] and not entries(tmp_path)


def put(tier, *keys):
    for key in keys:
        tier.write([NewEntry(tier.path_of(b"%d" % key, b""), [bytes([key]) * 4000])], Tally())


def held(tier):
    return [key for key in range(99) if os.path.exists(tier.path_of(b"%d" % key, b""))]


def test_when_full_it_keeps_what_the_job_uses_and_drops_the_oldest(tmp_path):
    put(Disk(tmp_path, 4 * 4096), 0, 1, 2, 3)
    tier = Disk(tmp_path, 4 * 4096)
    (foreign := Path(tier.path_of(b"1", b"")).with_name("notes.txt")).touch()
    assert tier.get(b"0", b"", Tally())
    put(tier, 4)
    assert held(tier) == [0, 2, 3, 4]
    put(tier, 5, 6, 7, 8)
    assert held(tier) == [0, 4, 5, 6] and foreign.exists()


def test_writers_share_it_and_may_be_killed(tmp_path):
    tier, writers = Disk(tmp_path, 60 * 4096), []
    for _ in range(3):
        if not (pid := os.fork()):
            try:
                while True:
                    put(Disk(tmp_path, tier.limit), *range(90))
            finally:
                os._exit(1)
        writers.append(pid)
    tally, hits = Tally(), 0
    try:
        while hits < 500:
            for key in range(90):
                if hit := tier.get(b"%d" % key, b"", tally):
                    assert bytes(hit.data) == bytes([key]) * 4000
                    hits += 1
    finally:
        for pid in writers:
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)
    assert not tally.reasons and len(entries(tmp_path)) <= 60 + len(writers)
    # As a writer leaves it if it is killed before its first byte.
    (empty := Path(tier.path_of(b"96", b"") + ".0a.tmp")).parent.mkdir(exist_ok=True)
    empty.touch()
    put(later := Disk(tmp_path, 4096), 95)
    assert held(later) == [95] and len(entries(tmp_path)) == 1


def test_a_stopped_job_does_not_hold_up_another(folder, tmp_path, monkeypatch):
    monkeypatch.setattr(disk_space, "LOCK_SECONDS", 0.01)
    put(tier := Disk(tmp_path), 0)
    with disk_space._locked(f"{tier.folder}/usage"):
        (reason,) = new_run(ImageFolder(folder, TRAIN), tmp_path).reasons
    assert "locked" in reason


def test_it_is_closed_to_other_users(folder, tmp_path):
    new_run(ImageFolder(folder, TRAIN), tmp_path)
    assert {path.stat().st_mode & 0o077 for path in tmp_path.rglob("*")} == {0}


def test_a_disk_that_is_slower_than_decoding_is_passed_by(folder, tmp_path, monkeypatch):
    dataset = ImageFolder(folder, TRAIN)
    new_run(dataset, tmp_path)
    read = Disk.read
    monkeypatch.setattr(Disk, "read", lambda *given: time.sleep(0.1) or read(*given))
    monkeypatch.setattr(disk, "TRIAL_SECONDS", 0)
    tally = new_run(dataset, tmp_path, epochs=2, cache=False)
    assert tally[Event.DISK_HIT] == 4 * disk.LOSSES
    assert list(tally.reasons) == ["the disk cache was slower than decoding"]


@pytest.mark.parametrize("is_slow", [False, True])
def test_slow_files_that_decode_quickly_are_copied(folder, monkeypatch, is_slow):
    monkeypatch.setattr(budget, "COPYING_BYTES_A_SECOND", 0)
    monkeypatch.setattr(sources, "SLOW_FILE_SECONDS", -math.inf if is_slow else math.inf)
    with tempfile.TemporaryDirectory(dir="/dev/shm") as cache_dir:
        if os.stat(cache_dir).st_dev == folder.stat().st_dev:
            pytest.skip("needs two file systems")
        new_run(ImageFolder(folder, TRAIN), cache_dir)
        tally = new_run(ImageFolder(folder, TRAIN), cache_dir)
    assert (tally[Event.DISK_COPY], tally[Event.DISK_HIT]) == (COUNT * is_slow, 0)


def test_only_plain_values_go_to_disk(monkeypatch):
    monkeypatch.delattr(pickle, "loads")
    tensor, array = (
        torch.ones(2, 3, dtype=torch.bfloat16).T,
        np.arange(6, dtype=">i2").reshape(2, 3),
    )
    value = {"a": (tensor, array.T, 2**70, math.inf, None), 1: [True, "x", b"\0"]}
    stored = np.frombuffer(b"".join(plain_values.serialized(value)), np.uint8)
    assert_same(plain_values.deserialized(stored), value)
    for other in (np.array([None]), {"a": Path()}, (array, array)):
        assert plain_values.serialized(other) is None


def test_cached_samples_stay_off_the_disk(tmp_path):
    new_run(stoker.cached(Calls(lambda i: np.full(9, i), 4)), tmp_path, epochs=2)
    assert not entries(tmp_path)


@pytest.mark.parametrize(
    "option",
    [{"cache_dir": bad} for bad in (True, "", __file__)]
    + [{"cache_dir_size": bad} for bad in (True, 0, "much")],
)
def test_bad_options_are_named(option):
    with pytest.raises(StokerError, match=f"{next(iter(option))}="):
        stoker.DataLoader([1], **option)


def test_a_folder_inside_an_image_folder_is_refused(folder):
    images = ImageFolder(folder, EVAL)
    with pytest.raises(StokerError, match="take it for a class"):
        iter(stoker.DataLoader(data.Subset(images, [0]), cache_dir=folder / "decoded"))
    assert not (folder / "decoded").exists()


def test_a_relative_folder_counts_from_where_the_loader_was_built(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    loader = stoker.DataLoader(ImageFolder(folder, EVAL), 4, cache_dir="decoded")
    (tmp_path / "other").mkdir()
    monkeypatch.chdir("other")
    job.leave()
    list(loader)
    assert (tmp_path / "decoded").is_dir() and not os.listdir()


def test_only_its_own_folder_is_exempt_from_the_overlay(tmp_path, monkeypatch):
    monkeypatch.setattr(disk.overlay, "exempt", (exempted := []).append)
    (tier := Disk(tmp_path)).path_of(b"key", b"")
    assert exempted == [tier.folder] != [str(tmp_path)]
