"""Seeded random files, read by stoker and by the library that wrote them."""

import random
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

import h5py
import hdf5plugin
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import stoker

DTYPES = ["u1", "i2", ">i4", "f2", "f4", ">f8", "?", "c8", "S3", [("a", "u1"), ("b", "f4")]]
FILTERS = [{}, {"compression": "gzip"}, {"compression": "lzf"}, hdf5plugin.Zstd()]
FILTERS += [{"compression": "gzip", "shuffle": True}, {"shuffle": True}, {"fletcher32": True}]


def write_hdf5(path, seed):
    draw = random.Random(seed)
    shape = [draw.randint(1, 7) for _ in range(draw.randint(1, 4))]
    values = np.random.default_rng(seed).integers(100, size=shape).astype(draw.choice(DTYPES))
    options = {}
    if draw.random() < 0.85:
        options = {"chunks": tuple(draw.randint(1, side) for side in shape), **draw.choice(FILTERS)}
        options["maxshape"] = [draw.choice([side, side, side + 5, None]) for side in shape]
    layout = {"libver": draw.choice(["earliest", "v110", "latest"])}
    with h5py.File(path, "w", userblock_size=draw.choice([0] * 7 + [512]), **layout) as file:
        dataset = file.create_dataset("x", shape, values.dtype, **options)
        written = draw.choice([len(values)] * 6 + [len(values) // 2])
        for row in draw.sample(range(written), written):
            dataset[row] = values[row]
        if options and draw.random() < 0.3:
            sides = zip(shape, options["maxshape"], strict=True)
            dataset.resize([draw.randint(1, most or side + 3) for side, most in sides])


def test_hdf5_layouts_are_read_as_h5py_reads_them(tmp_path):
    for seed in range(400):
        write_hdf5(path := tmp_path / f"{seed}.h5", seed)
        with h5py.File(path) as file:
            wanted = file["x"][:].tolist()
        rows = stoker.PackedDataset(path, cache=seed % 9 == 0)
        assert [row["x"].tolist() for row in rows] == wanted, seed


@pytest.mark.parametrize("side", [4, 6])
def test_hdf5_that_grows_along_its_second_axis(tmp_path, side):
    values = np.arange(4 * side).reshape(4, side)
    with h5py.File(tmp_path / "a.h5", "w", libver="latest") as file:
        file.create_dataset("x", data=values, chunks=(2, 2), maxshape=(4, None))
    assert np.array_equal([row["x"] for row in stoker.PackedDataset(tmp_path / "a.h5")], values)


SCALARS = {
    **dict.fromkeys((pa.int8(), pa.uint16(), pa.int64(), pa.uint64()), int),
    **{kind: lambda n: n / 4 for kind in (pa.float32(), pa.float64())},
    **{kind: lambda n: "é" * (n % 3) for kind in (pa.string(), pa.large_string())},
    **{pa.timestamp(unit, "Europe/Paris"): lambda n: n * 10**7 + 1 for unit in ("ms", "ns")},
    pa.bool_(): lambda n: n % 2 == 0,
    pa.binary(): lambda n: bytes(n % 3),
    pa.binary(2): lambda n: bytes([n, 0]),
    pa.timestamp("ns"): lambda n: n * 10**15 + 1,
    pa.duration("ns"): lambda n: n - 50,
    pa.duration("s"): lambda n: timedelta(n - 50, n),
    pa.date32(): lambda n: date(1950 + n, 1, 1),
    pa.time64("us"): lambda n: time(1, 2, 3, n),
    pa.decimal128(9, 2): lambda n: Decimal(n) / 4,
    pa.null(): lambda n: None,
}


def random_type(draw, depth=0):
    match draw.choice(["scalar"] * (2 + 2 * depth) + ["list", "fixed", "struct", "struct", "map"]):
        case "list":
            return draw.choice([pa.list_, pa.large_list])(random_type(draw, depth + 1))
        case "fixed" if not depth:
            return pa.list_(draw.choice([pa.int8(), pa.float32(), pa.string()]), 2)
        case "struct":
            names = draw.sample(["a", "b", "a.b", "a/b"], draw.randint(1, 3))
            return pa.struct({name: random_type(draw, depth + 1) for name in names})
        case "map":
            return pa.map_(pa.string(), random_type(draw, depth + 1))
    return draw.choice(list(SCALARS))


def random_value(draw, kind, nulls):
    # pyarrow can't read back a null in place of a list of fixed size.
    if draw.random() < nulls and not pa.types.is_fixed_size_list(kind):
        return None
    if kind in SCALARS:
        return SCALARS[kind](draw.randrange(100))
    if pa.types.is_struct(kind):
        return {field.name: random_value(draw, field.type, nulls) for field in kind}
    places = range(getattr(kind, "list_size", draw.randrange(3)))
    if pa.types.is_map(kind):
        return [(str(n), random_value(draw, kind.item_type, nulls)) for n in places]
    return [random_value(draw, kind.value_type, nulls) for _ in places]


def plain(value):
    """Numbers come as NumPy's, and a missing float as NaN."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(plain, value))
    return None if value != value else (type(value), str(value)) if value is not None else None


@pytest.mark.parametrize("seed", range(10))
def test_parquet_types_are_read_and_packed_as_pyarrow_reads_them(tmp_path, seed):
    draw, columns = random.Random(seed), {}
    for name in ("a", "a.b", "a/b", *map(str, range(20))):
        kind, nulls = random_type(draw), draw.choice([0, 0.03, 0.3])
        columns[name] = pa.array([random_value(draw, kind, nulls) for _ in range(20)], kind)
    columns["category"] = pa.array(draw.choices("abc", k=20)).dictionary_encode()
    options = {"row_group_size": draw.choice([7, 20]), "write_statistics": seed % 3 > 0}
    pq.write_table(pa.table(columns), path := tmp_path / "a.parquet", **options)
    wanted = plain(pq.ParquetFile(path).read().to_pylist())
    assert plain(list(stoker.PackedDataset(path))) == wanted
    assert plain(list(stoker.PackedDataset(stoker.pack(path, tmp_path / "pack")))) == wanted


def test_times_keep_their_unit_and_their_zone(tmp_path):
    zone = ZoneInfo("Europe/Paris")
    row = [pd.Timestamp("2020-06-01 00:00:00.000000001", tz=zone), pd.Timedelta(1, "ns"), pd.NaT]
    row += [datetime(2020, 10, 25, 2, 30, tzinfo=zone, fold=1), Decimal("1.10"), timedelta(-1, 5)]
    assert repr(stoker.PackedDataset(stoker.pack([row], tmp_path))[0]) == repr(row)
