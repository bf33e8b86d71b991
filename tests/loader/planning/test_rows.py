"""Every reader gives what torch gives, and whatever could differ is refused."""
# ruff: noqa: E501 (each case is one line)

import importlib.util
import os
import random
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from same_batches import assert_same
from torch.utils import data
from torch.utils.data._utils.collate import default_collate_fn_map
from toy_data import Made

import stoker
from stoker.fallback import NotKnown
from stoker.loader.planning.planner import whole_batches
from stoker.loader.planning.protocol import ReadsBatches
from stoker.resources import Resources

COUNT = 20


class Holder(data.Dataset):
    """Holds one of everything. Each case supplies its `__getitem__`."""

    scale = 2

    def __init__(self):
        rng = np.random.default_rng(0)
        self.a = rng.normal(size=(COUNT + 10, 6))
        self.x = torch.tensor(self.a, dtype=torch.float32)
        self.y = torch.arange(COUNT + 10) % 7
        self.n = np.arange(COUNT, dtype=np.int32) * 30
        self.pixels = rng.integers(0, 256, (COUNT, 4, 5, 3), dtype=np.uint8)
        self.big = torch.tensor(rng.normal(size=(COUNT, 2, 9_000)))
        self.fortran = np.asfortranarray(self.a)
        self.bf16 = self.x.bfloat16()
        self.labels = [i % 3 for i in range(COUNT)]
        self.weights = [i / 3 for i in range(COUNT)]
        self.flags = [i % 2 == 0 for i in range(COUNT)]
        self.names = [f"class{i % 2}/{i}.jpg" for i in range(COUNT)]
        self.name_array = np.array(self.names)
        self.pairs = list(zip(self.x, self.labels, strict=False))
        self.records = [{"id": i, "name": n, "ids": [i, 2, 3]} for i, n in enumerate(self.names)]
        self.encodings = {"ids": [[i, 1, 2] for i in range(COUNT)], "mask": [[1.0, 0.5]] * COUNT}
        self.classes = {"class0": 0, "class1": 1}
        self.frame = pd.DataFrame({"name": self.names, "label": self.labels, "w": self.weights})
        self.table = pd.DataFrame(self.a[:COUNT, :3], columns=list("abc")).assign(y=self.labels)
        self.mixed, self.columns = self.table.assign(flag=self.flags), ["a", "c"]
        self.mean, self.window, self.transform = self.x.mean(0), 4, None
        self.config = SimpleNamespace(step=2)
        self.inner = data.Subset(data.TensorDataset(self.x, self.y), range(COUNT, 0, -1))
        self.shift = lambda label: label - 1
        self.seen = []

    def __len__(self):
        return COUNT

    @property
    def doubled(self):
        return self.scale * 2

    def row(self, index, cast=False):
        return self.x[index].double() if cast else self.x[index]


@pytest.fixture
def written(tmp_path):
    """A dataset whose `__getitem__(self, i)` has this body, in a real file."""

    def write(body):
        lines = "".join(f"        {line}\n" for line in body.split("; "))
        path = tmp_path / f"case{len(os.listdir(tmp_path))}.py"
        path.write_text(f"class Mine(Holder):\n    def __getitem__(self, i):\n{lines}")
        spec = importlib.util.spec_from_file_location(path.stem, path)
        module = importlib.util.module_from_spec(spec)
        vars(module).update(Holder=Holder, torch=torch, np=np, os=os, random=random)
        spec.loader.exec_module(module)
        return module.Mine()

    return write


def read(dataset, rows):
    return whole_batches(dataset, Resources()).read(np.array(rows))


def torchs(dataset, rows):
    return next(iter(data.DataLoader(dataset, batch_sampler=[rows])))


def assert_reads_as_torch(dataset):
    order = random.Random(1).choices(range(len(dataset)), k=12)
    for rows in ([0], [len(dataset) - 1, 1], order):
        assert_same(read(dataset, rows), torchs(dataset, rows))


KNOWN = """
return self.x[i], self.y[i]
return self.x[i]
return self.a[i], self.n[i], i
return {"x": self.x[i], "more": (self.labels[i], [self.weights[i], self.flags[i]]), "k": 3}
return self.names[i]
return self.names[i], {"name": self.name_array[i]}
x, y = self.pairs[i]; return x * 2, y
return self.pairs[i]
return self.records[i]
r = self.records[i]; return torch.tensor(r["ids"]), r["id"] + 1, np.array(r["ids"], dtype=np.float32)
return torch.from_numpy(self.a[i]).float(), torch.tensor(self.n[i], dtype=torch.long)
return torch.tensor(self.a[i], dtype=torch.float32), torch.tensor(self.labels[i])
return torch.tensor(self.weights[i]), torch.tensor([self.labels[i]], dtype=torch.float), torch.tensor(i)
return torch.FloatTensor(self.a[i]), torch.LongTensor([self.n[i]]), torch.as_tensor(self.a[i, 0])
return int(self.y[i]), float(self.x[i, 0]), self.y[i].item(), int(self.a[i][1]), bool(self.n[i])
return self.a[i].astype(np.float32), np.float32(self.weights[i]), np.int64(self.n[i])
return self.x[i, :-1], self.x[i][-1], self.a[i, ::2].copy(), self.x[i][None, ..., 1:2]
return self.fortran[i], self.bf16[i], self.bf16[i].float(), self.x[i].half(), self.x[i].long()
return self.x[i : i + self.window], self.y[i + self.window]
return self.y[i : i + 4], self.y[i + 1 : i + 1 + 4], self.a[i : i + 3, 0], self.bf16[i : i + 2]
start = i // 2 * self.config.step; chunk = self.y[start : start + 5].float(); return chunk[:-1], chunk[1:]
start = self.labels[i]; return self.x[start : start + 2], self.a[self.y[i]], self.names[i % 4]
return self.x[min(i + 3, 9)], max(i - 2, 0), abs(i - 5), i > 5, float(i > 5) * 0.5
return self.x[i - 3], self.labels[i - 1], self.x[2 * i // 3]
return (self.x[i] - self.mean) / 3.0, self.y[i] / 2, self.x[i] * self.y[i], 1 - self.a[i]
return self.x[i] + torch.from_numpy(self.a[i])[0], self.n[i] * 2, self.pixels[i] / 255
return torch.from_numpy(self.pixels[i]).permute(2, 0, 1).float().div(255)
return self.pixels[i].transpose(2, 0, 1).reshape(3, -1), np.expand_dims(self.a[i], 0), self.pixels[i].T
return self.x[i].view(2, 3).t(), self.y[i].unsqueeze(0), self.x[i].unsqueeze(-1).squeeze()
return self.big[i], self.big[i, 1], self.big[i].T, self.big[i].float(), self.big[i].numpy()[:, ::-1].copy()
if torch.is_tensor(i):;     i = i.tolist(); x = self.x[i]; if self.transform:;     x = self.transform(x); return x
item = {k: torch.tensor(v[i]) for k, v in self.encodings.items()}; item["y"] = self.y[i]; return item
out = []; for t in (self.x, self.y):;     out.append(t[i]); return (*out, self.doubled)
assert 0 <= i < len(self); return self.row(i), self.row(i, cast=True)
if i < 0 or i >= len(self.labels):;     raise IndexError(i); return self.shift(self.labels[i])
x, y = self.inner[i]; return x if self.transform is None else self.transform(x), y
return self.classes[self.names[i].split("/")[0]], os.path.join("root", f"{i:03d}-{self.names[i]}")
return self.frame.iloc[i, 0], self.frame.iloc[i, 1], self.frame.loc[i, "w"], self.frame["label"][i]
row = self.frame.iloc[i]; return row["name"], torch.tensor(row.label), self.frame.w.iloc[i]
return self.table.iloc[i].values, self.table.iloc[i, 1:].values.astype(np.float32), self.table.iloc[i]["y"]
row = self.table.iloc[i]; return torch.tensor(row[self.columns].values), row.y, row.iloc[0], row.drop("y").to_numpy("float32")
return self.table.loc[i, self.columns].to_numpy(), np.array(self.table.iloc[i, :2], dtype=np.float32), self.table.loc[i, ["y"]].values
return self.frame.iloc[i, 1:].values.astype("float32"), self.frame.iloc[i][["w", "label"]].astype(float).values
return self.pixels[i].max(), self.y[i : i + 4].sum(), torch.max(self.x[i]), np.min(self.a[i : i + 3], axis=0)
return self.pixels[i].mean(1, keepdims=True), self.x[i].abs().clamp(min=0.5), np.clip(self.a[i], 0, None)
return torch.cat([self.x[i], self.y[i : i + 2]]), np.stack((self.a[i], self.a[i + 1]), axis=-1), np.stack([self.n[i], self.a[i, 0]])
return float(self.bf16[i, 0]), (self.x[i] * 2).numpy()[::-1].copy()
if isinstance(i, slice) or getattr(self, "absent", False):;     return None; return self.x[i]
"""

REFUSED = """
return self.x[i].max(0)[0]
return self.x[i] - self.x.mean()
return np.clip(self.a[i], self.a[0], 9)
return self.table.iloc[i].astype(int).values
return self.table.iloc[i : i + 2].values
return self.mixed.iloc[i].values[1]
return self.x[i] + torch.randn(6)
return self.x[random.randrange(i + 1)]
self.seen.append(i); return self.x[i]
self.last = i; return self.x[i]
self.labels[0] = 5; return self.x[i]
x = self.x[i]; x += 1; return x
return self.x[i].add_(1)
x = self.x[i]; x[0] = 0; return x
print(i); return self.x[i]
return self.x[i] if i % 2 else -self.x[i]
if self.labels[i] == 0:;     return self.x[0]; return self.x[i]
return self.x[i] / self.x[i].norm()
return self.x[: i + 1]
return self.x[i : 2 * i + 1]
return torch.FloatTensor(self.labels[i])
return self.pixels[i].flatten("F")
return self.x[i].view(torch.int32)
return self.x[i], None
return self.a[i, ::-1]
return self.x[i] * i
return torch.tensor(min(i, 5) / 5)
return torch.tensor((i > 5) * 1.0)
return self.missing[i]
return i * 2**62
try:;     return self.x[i]; except IndexError:;     return self.x[0]
return self.frame[["label", "w"]].iloc[i]["label"]
return self.x[i] if isinstance(i, int) else self.y[i]
return self.y[i] if self.x.is_cuda else self.x[i]
"""


@pytest.mark.parametrize("body", KNOWN.strip().splitlines())
def test_indexing_is_read_as_torch_would(written, body):
    assert_reads_as_torch(written(body))


@pytest.mark.parametrize("body", REFUSED.strip().splitlines())
def test_anything_else_is_refused_without_running(written, body, capsys):
    dataset, state = written(body), torch.get_rng_state()
    with pytest.raises(NotKnown):
        whole_batches(dataset, Resources())
    assert_same(dataset.x, Holder().x)
    assert (dataset.seen, dataset.labels[0], capsys.readouterr().out) == ([], 0, "")
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("return torch.randn(6)", "it calls randn() (case0.py"),
        ("return np.sin(self.a[i])", "it calls sin() (case0.py"),
        ("return torch.nn.functional.pad(self.x[i], (1, 1))", "it calls pad() (case0.py"),
        ("return np.random.default_rng(i)", "it calls default_rng()"),
        ("return torch.default_generator.seed()", "it uses Generator.seed"),
        ("return np.load('a.npy')[i]", "it reads a file for each sample"),
        ("return open('a.txt', encoding='utf8')", "it calls open() with these arguments"),
        ("return torch.tensor(data=i)", "it calls tensor() with no positional argument"),
        ("return self.x[i].device", "it reads .device of a Tensor"),
        ("while True:;     return i", "it has a while loop"),
    ],
)
def test_the_reason_is_in_the_users_terms(written, body, reason):
    with pytest.raises(NotKnown) as raised:
        whole_batches(written(body), Resources())
    assert reason in str(raised.value)


def test_the_reason_names_the_line(written):
    with pytest.raises(NotKnown, match=r"case0.py:4: torch.randn\(6\)"):
        whole_batches(written("x = self.x[i]; return x + torch.randn(6)"), Resources())


@pytest.mark.parametrize("window", ["i : i + 50", "i : i + 50, 0", "i : i + 50, :3", "i"])
@pytest.mark.parametrize("axis", ["", "0"])
@pytest.mark.parametrize("order", ["C", "F"])
def test_flat_samples_are_standardized_with_torchs_rounding(written, window, axis, order):
    dataset = written(f"x = self.x[{window}]; return (x - x.mean({axis})) / (x.std({axis}) + 1e-8)")
    dataset.x = torch.from_numpy(np.full((COUNT + 50, 20), 101.7, np.float32, order))
    assert_same(read(dataset, [3, 1, 4]), torchs(dataset, [3, 1, 4]), tolerance=1e-6)


def test_torchs_own_datasets():
    held = Holder()
    pairs = data.TensorDataset(held.x, held.y)
    large = data.TensorDataset(held.big)
    for dataset in (
        pairs,
        held.x,
        held.a,
        held.pairs,
        range(5),
        data.random_split(pairs, [0.5, 0.5])[1],
        data.Subset(data.Subset(pairs, torch.randperm(20)), np.arange(3, 9)),
        data.ConcatDataset([pairs, [], data.Subset(pairs, [4, 2]), pairs]),
        data.ConcatDataset([held.records, held.records[::-1]]),
        data.Subset(large + large, range(0, 40, 3)),
        data.StackDataset(pairs, held.a),
        data.StackDataset(name=held.names, n=held.n),
    ):
        assert_reads_as_torch(dataset)


def test_memory_mapped_arrays(written, tmp_path):
    dataset = written("return torch.from_numpy(np.array(self.a[i])), self.big[i]")
    for name in ("a", "big"):
        np.save(tmp_path / name, np.asarray(getattr(dataset, name)))
        setattr(dataset, name, np.load(tmp_path / f"{name}.npy", mmap_mode="r"))
    assert_reads_as_torch(dataset)
    assert not whole_batches(dataset, Resources(ahead=2)).light


def test_a_batch_never_aliases_the_dataset(written):
    dataset, rows = written("return self.x[i], self.a[i : i + 2], self.mean, i"), np.array([1])
    for field in whole_batches(dataset, Resources()).read(rows):
        field.zero_()
    fresh = Holder()
    assert_same([dataset.x, dataset.mean], [fresh.x, fresh.mean])
    assert (dataset.a == fresh.a).all() and rows[0] == 1


@pytest.mark.parametrize(
    ("body", "rows"),
    [
        ("return self.x[i]", [0, 30]),
        ("return self.big[i]", [0, 20]),
        ("return self.x[i : i + 4]", [0, 28]),
        ("return self.x[i : i + 4]", [-2]),
        ("unused = self.labels[i]; return self.x[i]", [25]),
        ("assert i < 5; return self.x[i]", [1, 5]),
        ("return torch.tensor(self.n[i], dtype=torch.int8)", [10]),
        ("return self.mixed[i]", [0, 1]),
        ("return self.dtypes[i]", [0, 1]),
        ("a, b = self.uneven[i]; return a", [0, 1]),
    ],
)
def test_a_batch_outside_the_proof_raises(written, body, rows):
    dataset = written(body)
    dataset.mixed, dataset.uneven = [1, 2.5], [(1, 2), (1, 2, 3)]
    dataset.dtypes = [np.ones(2, np.float32), np.ones(2, np.float64)]
    plan = whole_batches(dataset, Resources())
    with pytest.raises(Exception, match=r"."):
        plan.read(np.array(rows))


def test_an_edited_source_file_is_not_trusted(written):
    dataset = written("return self.x[i] + torch.randn(6)")
    with open(type(dataset).__getitem__.__code__.co_filename, "w") as file:
        file.write("class Mine(Holder):\n    def __getitem__(self, i):\n        return self.x[i]\n")
    with pytest.raises(NotKnown, match="has changed"):
        whole_batches(dataset, Resources())


def test_overridden_fetching_is_refused():
    class Many(data.TensorDataset):
        def __getitems__(self, indices):
            return [0] * len(indices)

    class Forwarding(data.TensorDataset):
        def __getattr__(self, name):
            return getattr(self.tensors, name)

    class Tracked(torch.Tensor):
        pass

    x = torch.ones(3)
    for dataset in (
        Many(x),
        data.Subset(Many(x), [0]),
        data.StackDataset(Many(x)),
        Forwarding(x),
        data.TensorDataset(x.as_subclass(Tracked)),
        data.TensorDataset(x.clone().requires_grad_()),
    ):
        with pytest.raises(NotKnown):
            whole_batches(dataset, Resources())


def test_a_subclass_may_call_super():
    class Numbered(data.TensorDataset):
        def __getitem__(self, index):
            return super().__getitem__(index) + (index,)  # noqa: RUF005

    assert_reads_as_torch(Numbered(torch.rand(9, 2)))


def test_collation_rules_count_only_for_types_that_are_met(monkeypatch):
    dataset = data.TensorDataset(torch.ones(3))
    monkeypatch.setitem(default_collate_fn_map, Holder, list)
    assert_reads_as_torch(dataset)
    monkeypatch.setitem(default_collate_fn_map, tuple, list)
    with pytest.raises(NotKnown, match="tuple"):
        whole_batches(dataset, Resources())


def test_the_batch_read_protocol():
    class Squares(data.Dataset, ReadsBatches):
        def __len__(self):
            return 9

        def __getitem__(self, index):
            return index**2

        def batch_reader(self, resources):
            return lambda rows: torch.from_numpy(rows**2)

    class Cubes(Squares):
        def __getitem__(self, index):
            return index**3

    assert_reads_as_torch(data.Subset(Squares() + Squares(), [3, 12, 8]))
    with pytest.raises(NotKnown):
        whole_batches(Cubes(), Resources())


@pytest.fixture(autouse=True)
def any_batch_of_a_table_is_worth_reading(monkeypatch):
    monkeypatch.setattr("stoker.adapters.pandas.tables.WORTH_ROWS", 1)


def test_a_wide_table_with_text_in_it(written):
    dataset = written("return self.table.iloc[i, 1:].values.astype('f4'), self.table.text[i]")
    half = pd.DataFrame(dataset.a[:10], columns=list("abcdef")).assign(y=3)
    half.insert(0, "text", dataset.names[:10])
    dataset.table = pd.concat([half, half], ignore_index=True)
    assert_reads_as_torch(dataset)


def test_a_missing_category_decides_its_rows_dtype(written):
    dataset = written("return self.table.iloc[i].values")
    dataset.table = pd.DataFrame({"a": pd.Categorical([1, None] * 10), "b": dataset.labels})
    with pytest.raises(NotKnown):
        read(dataset, [0, 1])


def test_each_window_is_standardised_by_itself(written):
    body = "a, x = self.a[i : i + 9], self.x[i : i + 9]; a = (a - a.mean(0)) / (np.std(a, axis=0) + 1e-6)"
    dataset = written(
        f"{body}; return a, np.log1p(np.abs(a)), (x - x.mean()) / x.std(dim=1, keepdim=True)"
    )
    assert_same(read(dataset, [3, 1, 4]), torchs(dataset, [3, 1, 4]), 1e-6)


@pytest.mark.parametrize(("width", "is_whole"), [(10_000, True), (40_000, False)])
def test_large_computed_rows(width, is_whole):
    dataset = Made(lambda self, i: self.x[i].abs(), 23, x=torch.randn(23, width))
    loader = stoker.DataLoader(dataset, 10)
    assert_same(list(loader), list(torch.utils.data.DataLoader(dataset, 10)))
    assert ("made sooner one by one" in " ".join(loader.explain().split())) != is_whole
