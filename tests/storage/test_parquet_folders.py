import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import stoker


def write(path, /, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path)


def test_parts_are_one_table_in_the_order_of_their_numbers(tmp_path):
    folder = tmp_path / "out.parquet"
    for n in range(12):
        write(folder / f"part.{n}.parquet", x=[2 * n, 2 * n + 1], y=[n, None if n == 7 else n])
    write(folder / "part.12.parquet", x=[], y=[])
    write(folder / "_temporary" / "part.0.parquet", x=[99], y=[99])
    for name in ("_SUCCESS", ".part.0.parquet.crc", "README.md"):
        (folder / name).touch()
    rows = list(stoker.PackedDataset(folder))
    assert rows == [{"x": n, "y": None if n == 15 else n // 2} for n in range(24)]
    assert {type(row["y"]) for row in rows} == {int, type(None)}
    assert list(stoker.PackedDataset(stoker.pack(folder, tmp_path / "pack"))) == rows


def test_numbered_parts_in_several_folders_are_one_table(tmp_path):
    for year in (2023, 2024):
        write(tmp_path / str(year) / "part-00000-of-00001.parquet", x=[year])
    assert len(stoker.PackedDataset(tmp_path)) == 2


def test_columns_in_folder_names(tmp_path):
    frame = pd.DataFrame({"x": [0.0, 1, 2], "label": [1, 2, 10], "by": ["train", "a/b", "test"]})
    frame.to_parquet(tmp_path, partition_cols=["label", "by"])
    (batch,) = stoker.DataLoader(stoker.PackedDataset(tmp_path), 3)
    assert {name: list(values) for name, values in batch.items()} == frame.to_dict("list")


def test_splits_in_file_names(tmp_path):
    x = np.random.default_rng(0).random((30, 8)).tolist()
    write(tmp_path / "hub" / "data" / "train-00000-of-00002.parquet", x=x[:10])
    write(tmp_path / "hub" / "data" / "train-00001-of-00002.parquet", x=x[10:20])
    write(tmp_path / "hub" / "data" / "validation-00000-of-00001.parquet", x=x[19:])
    write(tmp_path / "hub" / "data" / "unsupervised-00000-of-00001.parquet", x=x[:3])
    assert len(stoker.PackedDataset(tmp_path / "hub")) == 20
    with pytest.raises(stoker.StokerError, match="one of: train, val, other"):
        stoker.PackedDataset(tmp_path / "hub", split="test")
    (leak,) = stoker.check(tmp_path / "hub").findings
    assert (leak.kind, leak.samples) == ("leakage", [[19, 0]])
    stoker.pack(tmp_path / "hub", tmp_path / "pack")
    packs = [stoker.PackedDataset(tmp_path / "pack", split=s) for s in ("train", "val", "other")]
    assert list(map(len, packs)) == [20, 11, 3]


@pytest.mark.parametrize(
    ("name", "columns", "cause"),
    [
        ("1.parquet", {"x": [0.5]}, "int64 in .*0.parquet, and double in .*1.parquet"),
        ("1.parquet", {"x": [1], "y": [1]}, "0.parquet has no single column 'y'"),
        ("1.parquet", None, "1.parquet is damaged"),
    ],
)
def test_parts_that_make_no_table(tmp_path, name, columns, cause):
    write(tmp_path / "0.parquet", x=[1])
    write(tmp_path / name, **columns) if columns else (tmp_path / name).write_text("cut short")
    with pytest.raises(stoker.StokerError, match=cause):
        stoker.PackedDataset(tmp_path)


@pytest.mark.parametrize(
    ("sign", "kind"),
    [
        ("_delta_log/0.json", "Delta"),
        (".hoodie/hoodie.properties", "Hudi"),
        ("metadata/00002-1f0c.metadata.json", "Iceberg"),
    ],
)
def test_tables_that_keep_their_deleted_rows(tmp_path, sign, kind):
    write(tmp_path / "table" / "data" / "day=1" / "0.parquet", x=[1])
    write(tmp_path / "table" / sign, x=[1])
    for folder in ("", "table", "table/data", "table/data/day=1"):
        with pytest.raises(stoker.StokerError, match=f"{kind} table"):
            stoker.PackedDataset(tmp_path / folder)


@pytest.mark.parametrize(
    "spelling", ["data/{}-00000-of-00001", "{}", "{}_0", "{}/part-0", "split={}/0", "en/{}/0000"]
)
def test_splits_with_different_names_are_kept_apart(tmp_path, spelling):
    names = ["train_sft", "train_gen", "validation_matched", "validation_mismatched", "test_sft"]
    for name in names:
        write(tmp_path / "hub" / f"{spelling.format(name)}.parquet", x=[name])
    for split in (None, "train", "val", "test_gen"):
        with pytest.raises(stoker.StokerError, match="one of: train_gen, train_sft, validation_m"):
            stoker.PackedDataset(tmp_path / "hub", split=split)
    for name in [*names, "train_sft+train_gen"]:
        rows = stoker.PackedDataset(tmp_path / "hub", split=name)
        assert [row["x"] for row in rows] == name.split("+")


def test_each_split_of_a_kind_is_checked_for_leakage(tmp_path):
    x = np.random.default_rng(0).random((30, 8)).tolist()
    for name, rows in (("train", x[:10]), ("val_a", x[10:20]), ("val_b", x[20:] + x[:1])):
        write(tmp_path / f"{name}.parquet", x=rows)
    assert [finding.kind for finding in stoker.check(tmp_path).findings] == ["leakage"]


def test_subsets_are_kept_apart_and_numbered_parts_are_not(tmp_path):
    for name in (
        "en/train.part.1",
        "en/train-2-9f3ab0c1.snappy",
        "fr/train",
        "fr/test1",
        "fr/test2",
    ):
        write(tmp_path / "training_data" / f"{name}.parquet", x=[name])
    stoker.pack(tmp_path, out := tmp_path / "out")
    rows = {path.name: len(stoker.PackedDataset(out, split=path.name)) for path in out.iterdir()}
    assert rows == {"en_train": 2, "fr_train": 1, "test": 2}
    assert len(stoker.PackedDataset(tmp_path, split="test")) == 2


def test_a_table_beside_images_leaves_it_an_image_folder(tmp_path):
    write(tmp_path / "labels.parquet", path=["0.png"])
    (tmp_path / "cat").mkdir()
    Image.new("L", (8, 8)).save(tmp_path / "cat" / "0.png")
    assert stoker.check(tmp_path).images == 1


def test_a_figure_in_a_repository_leaves_it_a_table(tmp_path):
    write(tmp_path / "data" / "train-00000-of-00001.parquet", x=range(100))
    Image.new("L", (8, 8)).save(tmp_path / "figure.png")
    assert len(stoker.PackedDataset(tmp_path)) == 100


def test_rows_stay_right_when_the_cache_gives_memory_back(tmp_path):
    table = pa.table({"x": range(1, 9001), "text": [str(n) for n in range(9000)]})
    pq.write_table(table, tmp_path / "a.parquet", row_group_size=3000)
    dataset = stoker.PackedDataset(tmp_path / "a.parquet")
    for _ in range(2):
        assert dataset.__getitems__(range(9000)) == table.to_pylist()
        assert dataset._cache.used
        dataset._cache.release(dataset._cache.used)


def test_large_row_groups_without_the_cache(tmp_path):
    pq.write_table(pa.table({"x": np.arange(300_000)}), tmp_path / "a.pq", row_group_size=140_000)
    rows = [299_999, 5, 140_000, 5, 139_999, 200_000]
    dataset = stoker.PackedDataset(tmp_path / "a.pq", cache=False)
    assert dataset.__getitems__(rows) == [{"x": row} for row in rows]


def test_a_row_group_is_packed_in_slices(tmp_path, monkeypatch):
    monkeypatch.setattr("stoker.storage.sizes.SLICE_BYTES", 100)
    rows = [{"ids": [n] * (n % 9), "about": {"name": str(n), "n": n or None}} for n in range(300)]
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "a.pq", row_group_size=130)
    packed = stoker.PackedDataset(stoker.pack(tmp_path / "a.pq", tmp_path / "pack"))
    assert [row | {"ids": row["ids"].tolist()} for row in packed] == rows
