"""stoker's own decoder of lists of numbers, against pyarrow's."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import stoker
from stoker import spot_checks
from stoker.storage import sizes
from stoker.storage.formats import parquet_lists
from stoker.storage.formats.parquet_columns import RowGroups

ROWS = 150


@pytest.fixture(autouse=True)
def left_to_pyarrow(monkeypatch):
    """The first rows of the row groups that pyarrow had to read."""
    starts, read = [], RowGroups.read

    def noted(file, names, start, stop):
        starts.append(start)
        return read(file, names, start, stop)

    monkeypatch.setattr(sizes, "LONG_LIST_COLUMN", 1)
    monkeypatch.setattr(RowGroups, "read", noted)
    return starts


def rows_of(path):
    return [row["x"] for row in stoker.PackedDataset(path)]


def random_table(rng):
    dtype = np.dtype(rng.choice(["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8"]))
    entries = np.frombuffer(rng.bytes(dtype.itemsize * rng.choice([1, 2, 100, 5000])), dtype)
    layout = rng.choice(["fixed", "tensor", "ragged"])
    lengths = rng.integers(1, 60, ROWS) if layout == "ragged" else np.full(ROWS, 24)
    flat = rng.choice(entries, lengths.sum()).repeat(rng.choice([1, 11]))[: lengths.sum()]
    if layout == "ragged":
        offsets = np.r_[0, lengths.cumsum()]
        return pa.LargeListArray.from_arrays(offsets, flat), np.split(flat, offsets[1:-1])
    if layout == "fixed":
        return pa.FixedSizeListArray.from_arrays(flat, 24), flat.reshape(ROWS, 24)
    rows = flat.reshape(ROWS, 4, 6)
    return pa.FixedShapeTensorArray.from_numpy_ndarray(rows), rows


def write(path, column, rng):
    options = {
        "compression": ["none", "snappy", "zstd"],
        "use_dictionary": [True, False],
        "dictionary_pagesize_limit": [200, 2**20],
        "data_page_version": ["1.0", "2.0"],
        "data_page_size": [100, 2**20],
        "write_batch_size": [5, 1024],
        "write_page_checksum": [True, False],
        "row_group_size": [49, ROWS],
    }
    schema = pa.schema([pa.field("x", column.type, rng.choice([True, False]))])
    chosen = {name: rng.choice(values).item() for name, values in options.items()}
    pq.write_table(pa.table([column], schema=schema), path, **chosen)


def test_every_layout_gives_the_bits_that_were_written(tmp_path, left_to_pyarrow):
    for seed in range(150):
        column, rows = random_table(rng := np.random.default_rng(seed))
        write(path := tmp_path / f"{seed}.parquet", column, rng)
        for got, row in zip(rows_of(path), rows, strict=True):
            assert (got.dtype, got.shape, got.tobytes()) == (row.dtype, row.shape, row.tobytes())
        assert not left_to_pyarrow, seed


@pytest.mark.parametrize("odd", [[], [1.0, None]])
def test_a_row_group_with_a_gap_is_left_to_pyarrow(tmp_path, left_to_pyarrow, odd):
    rows = [[1.0, 2.0], [3.0], odd, [4.0]]
    pq.write_table(pa.table({"x": rows}), path := tmp_path / "a.parquet", row_group_size=2)
    np.testing.assert_equal(rows_of(path), [np.array(row, float) for row in rows])
    assert left_to_pyarrow == [2]


@pytest.mark.parametrize(
    "options", [{"compression": "lz4"}, {"use_byte_stream_split": True, "use_dictionary": False}]
)
def test_so_is_another_encoding(tmp_path, left_to_pyarrow, options):
    pq.write_table(pa.table({"x": [[1.5, 2.5]]}), path := tmp_path / "a.parquet", **options)
    assert (rows_of(path)[0].tolist(), left_to_pyarrow) == ([1.5, 2.5], [0])


def test_damage_gives_what_pyarrow_gives_unless_no_number_is_touched(tmp_path, monkeypatch):
    def outcome(least):
        monkeypatch.setattr(sizes, "LONG_LIST_COLUMN", least)
        try:
            return [row.tobytes() for row in rows_of(path)]
        except stoker.StokerError:
            return None

    monkeypatch.setattr(spot_checks, "is_due", lambda *_: False)
    refused = 0
    for seed in range(400):
        column, rows = random_table(rng := np.random.default_rng(seed))
        write(path := tmp_path / f"{seed}.parquet", column, rng)
        data = bytearray(path.read_bytes())
        end = len(data) - 8 - int.from_bytes(data[-8:-4], "little")
        data[rng.integers(4, min(end, rng.choice([200, end])))] ^= 1 << rng.integers(8)
        path.write_bytes(data)
        theirs = outcome(2**60)
        assert outcome(1) in (theirs, theirs or [row.tobytes() for row in rows]), seed
        refused += theirs is None
    assert 100 < refused < 400


def test_a_difference_from_pyarrow_turns_it_off(tmp_path, monkeypatch, left_to_pyarrow):
    monkeypatch.setenv("STOKER_STRICT", "0")
    monkeypatch.setattr(spot_checks, "_turned_off", {})
    monkeypatch.setattr(parquet_lists.ListReader, "_fill", lambda _, target, page: target.fill(0))
    spot_checks.try_again("parquet lists")
    column = pa.FixedSizeListArray.from_arrays(np.arange(16), 8)
    pq.write_table(pa.table({"x": column}), path := tmp_path / "a.parquet", row_group_size=1)
    with pytest.warns(UserWarning, match="Reading lists failed"):
        assert np.ravel(rows_of(path)).tolist() == list(range(16))
    assert left_to_pyarrow == [0, 1]
