"""What a pack deletes, and what it keeps of an earlier run."""

import json
import os
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image
from toy_data import Calls

import stoker

SAVED = Path(__file__).parents[1] / "report" / "saved"


def files_in(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()}


def stopping(values, stop):
    """Fails at the rows in `stop`, which must not be looked at before packing."""
    return Calls(lambda index: 1 // (index not in stop) and values[index], len(values))


@pytest.mark.parametrize("format", ["npy", "tar", "files"])
@pytest.mark.parametrize("is_whole", [True, False])
def test_force_deletes_only_the_packs_own_files(tmp_path, format, is_whole):
    if is_whole:
        stoker.pack(Calls(str, 200), tmp_path, format)
    else:
        with pytest.raises(stoker.StokerError, match="index 198"):
            stoker.pack(stopping(range(200), [198]), tmp_path, format)
    mine = {"1735689600.log", "1735689601/model.pt", "_index/notes.txt", "0000000000.npy.bak"}
    mine |= {"0000000000/notes.txt", "0000000025.txt", "1735689600.h5"}
    for name in mine:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("mine")
    stoker.pack([1, 2, 3], tmp_path, "hdf5", force=True)
    assert files_in(tmp_path) == mine | {"_manifest.json", "0000000000.h5", "_index/0000000000.crc"}


def test_a_file_with_a_shards_name_is_not_overwritten(tmp_path):
    stoker.pack([1, 2, 3], tmp_path)
    (tmp_path / "0000000000.tar").write_text("mine")
    with pytest.raises(stoker.StokerError, match=r"0000000000\.tar is not this pack's"):
        stoker.pack([4], tmp_path, "tar", force=True)
    with pytest.raises(stoker.StokerError, match="being read"):
        stoker.pack(tmp_path / "0000000000.data.npy", tmp_path, force=True)
    assert list(stoker.PackedDataset(tmp_path)) == [1, 2, 3]


@pytest.mark.parametrize("name", ["_manifest.json", "_unfinished.json"])
def test_another_tools_manifest_is_not_a_packs(tmp_path, name):
    pq.write_table(pa.table({"x": [7]}), tmp_path / "0000000000.parquet")
    (tmp_path / name).write_text(json.dumps({"version": 1, "shards": ["0000000000.parquet"]}))
    with pytest.raises(stoker.StokerError, match="is not a pack"):
        stoker.pack([1], tmp_path, force=True)
    assert list(stoker.PackedDataset(tmp_path)) == [{"x": 7}] and (tmp_path / name).exists()


def test_an_edited_manifest_deletes_nothing_outside(tmp_path):
    shutil.copytree(SAVED / "pack-1-tar", out := tmp_path / "out")
    content = json.loads((out / "_manifest.json").read_text())
    content["shards"][0]["bytes"]["../mine"] = 0
    (out / "_manifest.json").write_text(json.dumps(content))
    (tmp_path / "mine").touch()
    stoker.pack([1], out, force=True)
    assert (tmp_path / "mine").exists() and not list(out.rglob("*.tar"))


def test_a_pack_stays_if_a_split_cannot_replace_it(tmp_path):
    np.savez(tmp_path / "a.npz", x_train=[1, 2], x_test=[3])
    stoker.pack([1], out := tmp_path / "out")
    (out / "test").mkdir()
    (out / "test" / "mine").touch()
    with pytest.raises(stoker.StokerError, match="holds other files"):
        stoker.pack(tmp_path / "a.npz", out, force=True)
    assert list(stoker.PackedDataset(out)) == [1]


@pytest.mark.parametrize("format", ["npy", "files"])
def test_a_resumed_pack_has_the_rows_of_today(tmp_path, format):
    values, stop = list(range(200)), [198]
    pack = partial(stoker.pack, stopping(values, stop), format=format)
    with pytest.raises(stoker.StokerError, match="index 198"):
        pack(tmp_path / "a")
    values[2], values[30], stop[:] = -1, "text", []
    assert 0 < pack(tmp_path / "a").resumed_rows <= 125
    assert list(stoker.PackedDataset(tmp_path / "a")) == values
    pack(tmp_path / "b")
    assert files_in(tmp_path / "a") == files_in(tmp_path / "b")


def test_a_source_that_is_said_to_be_unchanged_is_not_read_again(tmp_path):
    stop = [198]
    pack = partial(stoker.pack, stopping(range(200), stop), tmp_path)
    with pytest.raises(stoker.StokerError, match="index 198"):
        pack()
    stop[:] = [2]
    assert pack(assume_unchanged=True).resumed_rows
    assert list(stoker.PackedDataset(tmp_path)) == list(range(200))


def test_image_files_are_read_again_only_if_they_changed(tmp_path, monkeypatch):
    monkeypatch.setattr("stoker.cache.keys.SETTLE_SECONDS", 0)
    (folder := tmp_path / "photos" / "a").mkdir(parents=True)
    for number in range(128):
        Image.new("L", (8, 8), number).save(folder / f"{number:03}.bmp")
    os.truncate(folder / "125.bmp", 20)
    with pytest.raises(stoker.StokerError, match=r"125\.bmp"):
        stoker.pack(folder.parent, tmp_path / "out")
    before = (folder / "002.bmp").stat()
    for number in (2, 125):
        Image.new("L", (8, 8), 200).save(folder / f"{number:03}.bmp")
    os.utime(folder / "002.bmp", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert stoker.pack(folder.parent, tmp_path / "out").resumed_rows
    assert stoker.PackedDataset(tmp_path / "out")[2][0].getpixel((0, 0)) == (200, 200, 200)


def test_images_that_are_passed_over_are_named(tmp_path):
    (tmp_path / "data" / "cat").mkdir(parents=True)
    for name in ("cat/a.png", "cat/b.gif", "c.png"):
        Image.new("L", (8, 8)).save(tmp_path / "data" / name)
    assert stoker.pack(tmp_path / "data", tmp_path / "out").not_packed == ["c.png", "cat/b.gif"]


@pytest.mark.skipif(not os.path.exists("/proc/self/maps"), reason="needs Linux")
@pytest.mark.parametrize("format", ["npy", "hdf5"])
def test_a_wide_pack_takes_few_mappings(tmp_path, monkeypatch, format):
    rows = [{f"c{n}": row * n for n in range(30)} | {"text": "a" * row} for row in range(64)]
    stoker.pack(rows, tmp_path, format)
    monkeypatch.setattr("stoker.storage.formats.mappings._reserved", 0)
    monkeypatch.setattr("stoker.storage.formats.mappings._system_limit", lambda: 160)
    packs = [stoker.PackedDataset(tmp_path, cache=cache) for cache in (True, False)]
    assert [list(pack) for pack in packs] == [rows, rows]
    assert next(iter(stoker.DataLoader(packs[0], 64)))["c2"].tolist() == list(range(0, 128, 2))
    assert Path("/proc/self/maps").read_text().count(str(tmp_path)) <= 40
