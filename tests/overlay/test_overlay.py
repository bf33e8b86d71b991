"""The overlay against the real file system, in forked children."""

import io
import os
import random
import shutil
import sqlite3
from pathlib import Path

import h5py
import numpy as np
import pytest
from commands import contents

from stoker.api.set_up import run_set_up

NAMES = ("a", "b", "c")


def opened(mode):
    def write(path, other):
        with open(path, mode) as file:
            file.write(other)

    return write


def in_folder(path, other):
    os.chdir(path)
    try:
        Path("b").write_text(other)
        return os.path.basename(os.getcwd()), sorted(os.listdir())
    finally:
        os.chdir(os.environ["ROOT"])


OPERATIONS = [
    *map(opened, ("w", "a", "x", "r+")),
    *(shutil.move, shutil.copy2, in_folder),
    lambda path, other: os.rename(path, other),
    lambda path, other: Path(path).replace(other),
    lambda path, _: os.remove(path),
    lambda path, _: os.rmdir(path),
    lambda path, _: os.mkdir(path),
    lambda path, _: os.makedirs(path, exist_ok=True),
    lambda path, _: shutil.rmtree(path),
    lambda path, _: os.truncate(path, 2),
    lambda path, _: Path(path).touch(),
    lambda path, _: Path(path, "..", "a").read_text(),
    lambda path, _: io.FileIO(path, "w").close(),
    lambda path, other: os.symlink(os.path.abspath(other), path),
]


def play(root, seed):
    """What each of some random operations gives, and what there is after it."""
    os.chdir(root)
    os.environ["ROOT"] = str(root)
    rng, outcomes = random.Random(seed), []
    for _ in range(40):
        paths = [os.path.join(*rng.choices(NAMES, k=rng.choice((1, 2, 2, 3)))) for _ in range(2)]
        operation = rng.choice(OPERATIONS)
        try:
            outcome = operation(*paths)
        except OSError:
            outcome = "failed"
        outcomes.append((OPERATIONS.index(operation), paths, outcome, contents(Path())))
    return outcomes


@pytest.mark.parametrize("seed", range(20))
def test_the_script_sees_what_it_would_and_old_files_stay(tmp_path, monkeypatch, seed):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ROOT", "")
    for name in ("a/a", "a/b/a", "a/b/c", "b/c", "c"):
        for side in ("real", "kept"):
            (path := tmp_path / side / "root" / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(name)
    before = contents(tmp_path / "kept")
    seen = run_set_up("it", lambda: play(tmp_path / "kept" / "root", seed))
    for got, wanted in zip(seen, play(tmp_path / "real" / "root", seed), strict=True):
        assert got == wanted
    assert contents(tmp_path / "kept").items() >= before.items()


def test_what_is_added_stays_unless_it_is_half_of_a_job(tmp_path):
    def download():
        (tmp_path / "val").mkdir()
        (tmp_path / "val" / "0.jpg").write_text("image")

    def sort():
        (tmp_path / "val" / "cat").mkdir()
        (tmp_path / "val" / "0.jpg").rename(tmp_path / "val" / "cat" / "0.jpg")
        (tmp_path / "sorted").touch()

    for set_up in (download, sort):
        run_set_up("it", set_up)
        assert contents(tmp_path) == {"val": None, "val/0.jpg": b"image"}


def test_a_hard_link_is_no_way_to_an_old_file(tmp_path):
    (old := tmp_path / "old").write_text("old")
    run_set_up("it", lambda: os.link(old, tmp_path / "new") or (tmp_path / "new").write_text("new"))
    assert old.read_text() == "old"


def test_large_files_that_are_opened_for_writing_are_not_copied(tmp_path, monkeypatch):
    monkeypatch.setattr("stoker.overlay.libraries.MAX_COPIED_BYTES", 1)
    monkeypatch.chdir(tmp_path)
    np.ones(9, "u1").tofile("a.bin")
    with h5py.File("a.h5", "w") as file:
        file["x"] = [1]
    sqlite3.connect("a.db").executescript("CREATE TABLE t (x); INSERT INTO t VALUES (1)")
    before = contents(tmp_path)

    def use():
        (mapped := np.memmap("a.bin"))[0] = 7
        (row,) = sqlite3.connect("a.db").execute("SELECT x FROM t")
        values = mapped[0], h5py.File("a.h5", "a")["x"][0], *row
        return values, os.listdir(os.environ["STOKER_OVERLAY"])

    assert run_set_up("it", use) == ((7, 1, 1), ["journal"]) and contents(tmp_path) == before
