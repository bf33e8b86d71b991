"""`@stoker.pure`: the user's own functions are cached, and never stale."""

import io
import multiprocessing
import random
import time
import types

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from pure_data import COUNT, Table, slowly
from same_batches import assert_as_in_torch, assert_same, ran
from torch.utils import data
from toy_data import Calls

import stoker
from stoker.cache import keys
from stoker.fallback import Event

GAIN = [1]
MADE = []


def scaled(index):
    return slowly(index * GAIN[0])


@stoker.pure
def features(index, size=2):
    MADE.append(index)
    return np.full(size, scaled(index))


@pytest.fixture(autouse=True)
def fresh_globals():
    GAIN[:], MADE[:] = [1], []


def epoch(loader):
    random.seed(0)
    return list(loader)


def hits(loader):
    return ran(loader)[Event.CACHE_HIT]


def test_a_result_is_made_once_and_outside_a_fetch_each_time():
    loader = stoker.DataLoader(Calls(features, COUNT), 3)
    assert_same(list(loader), list(loader))
    assert list(range(COUNT)) == MADE and hits(loader) == COUNT
    features(0)
    assert len(MADE) == COUNT + 1


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers_share_the_results_of_a_method(start_method, method):
    start_method(method)
    loader = stoker.DataLoader(Table(), 3, shuffle=True, num_workers=1 + (method == "fork"))
    for _ in range(2):
        rows = torch.cat(list(loader))
        assert sorted(rows[:, 0].floor().tolist()) == list(range(COUNT))
    assert hits(loader) == COUNT


def test_a_counter_that_workers_share_is_not_part_of_the_key():
    calls = multiprocessing.Value("i", 0)

    @stoker.pure
    def counted(index):
        with calls.get_lock():
            calls.value += 1
        return slowly(index)

    loader = stoker.DataLoader(Calls(counted, COUNT), 3, num_workers=2)
    assert_same(list(loader), list(loader))
    assert calls.value == COUNT


EDITS = {
    "an attribute": lambda table: setattr(table, "offset", 5),
    "a large list, in place": lambda table: table.rows.reverse(),
    "a table, in place": lambda table: table.frame.sort_values(
        "weight", ascending=False, inplace=True, ignore_index=True
    ),
}


@pytest.mark.parametrize("name", EDITS)
def test_state_that_a_method_reads_is_part_of_the_key(name):
    table = Table()
    loader = stoker.DataLoader(table, 3)
    before = epoch(loader)
    assert_same(epoch(loader), before)
    assert hits(loader) == COUNT
    next(iter(loader))  # An epoch that is broken off ends too.
    EDITS[name](table)
    assert_same(epoch(loader), wanted := epoch(data.DataLoader(table, 3)))
    assert not wanted[0].equal(before[0])


def test_an_edit_in_the_middle_of_an_epoch_shows_at_once():
    def run(kind):
        loader = kind(table := Table(), 3)
        list(loader)
        next(batches := iter(loader))
        table.rows[4] = -9
        return next(batches)

    assert_as_in_torch(run)


def test_two_datasets_of_one_class_share_nothing():
    assert_as_in_torch(lambda kind: list(kind(data.ConcatDataset([Table(), Table(7)]), 4)))


def test_globals_closures_modules_and_the_code_that_it_calls_are_part_of_the_key(monkeypatch):
    config, bias = types.ModuleType("config"), 0
    config.__file__, config.size = __file__, 2

    @stoker.pure
    def sample(index):
        return features(index, config.size) + bias

    loader, reference = (it(Calls(sample, COUNT), 3) for it in (stoker.DataLoader, data.DataLoader))

    def compare():
        assert_same(list(loader), list(reference))

    compare(), compare()
    GAIN[0] = 2
    compare()
    bias = 1
    compare()
    config.size = 3
    compare()
    monkeypatch.setitem(globals(), "scaled", lambda index: slowly(-index))
    compare()
    assert hits(loader) == COUNT


def test_a_file_that_an_argument_names_is_read_again_when_it_is_rewritten(tmp_path, monkeypatch):
    monkeypatch.setattr(keys, "SETTLE_SECONDS", 0)
    (path := tmp_path / "a").write_text("1")
    read = stoker.pure(lambda path: slowly(int(path.read_text())))
    loader = stoker.DataLoader(Calls(lambda index: read(path), 2), 2)
    assert next(iter(loader)).tolist() == [1, 1] and hits(loader) == 1
    time.sleep(0.02)
    path.write_text("2")
    assert next(iter(loader)).tolist() == [2, 2]


OWN = np.random.default_rng(0)
DRAWS = {
    "random": lambda i: i > 4 and random.random(),
    "numpy": lambda i: np.random.rand(),
    "torch": lambda i: torch.rand(1) * 0,
    "a Generator": lambda i: OWN.random(),
}


@pytest.mark.parametrize("name", DRAWS)
def test_a_function_that_draws_is_refused(name):
    draw = DRAWS[name]
    dataset = Calls(stoker.pure(lambda index: slowly(draw(index))), COUNT)
    with pytest.raises(stoker.StokerError, match=f"drew a random number from {name}"):
        list(stoker.DataLoader(dataset, 3))


def test_other_threads_draws_are_not_held_against_it():
    dataset = Calls(lambda index: features(index) + 0 * random.random(), 24)
    loader = stoker.DataLoader(dataset, 8, threads=4)
    assert_same(list(loader), list(loader))
    assert hits(loader) == 24


def test_state_that_cant_be_seen_is_named_and_nothing_is_cached():
    with open(__file__) as file:
        sample = stoker.pure(lambda index: slowly(index + file.tell()))
        loader = stoker.DataLoader(Calls(sample, COUNT), 3)
        assert_same(list(loader), list(loader))
    assert not hits(loader) and any("its TextIOWrapper" in it for it in ran(loader).reasons)


class Record:
    def __init__(self, values):
        self.values = values


#: How each is made, edited and read.
EDITED = {
    "tensor": (lambda: torch.ones(2), lambda it: it.mul_(2).sum(), torch.sum),
    "object": (lambda: Record([1]), lambda it: it.values.append(2), lambda it: len(it.values)),
    "large": (
        lambda: Record(np.ones(2**18)),
        lambda it: it.values.fill(2),
        lambda it: it.values[9],
    ),
    "frame": (lambda: pd.DataFrame(np.ones(9000)), lambda it: it.insert(0, "a", 1), np.size),
    "image": (lambda: Image.new("L", (2, 2)), lambda it: it.putpixel((0, 0), 1), np.array),
    "stream": (lambda: io.BytesIO(b"abc"), lambda it: it.read(2), io.BytesIO.tell),
}


@pytest.mark.parametrize("name", EDITED)
def test_a_function_that_edits_its_argument_runs_each_time(name):
    make, edit, read = EDITED[name]
    edits = stoker.pure(lambda given: slowly(edit(given) is None))
    dataset = Calls(lambda index: (edits(given := make()), read(given)), COUNT)
    loader = stoker.DataLoader(dataset, 3)
    assert_same(list(loader), list(data.DataLoader(dataset, 3)))
    assert any("edits its arguments" in reason for reason in ran(loader).reasons)


def test_a_function_that_returns_its_argument_runs_each_time():
    checked = stoker.pure(lambda record: slowly(record))
    dataset = Calls(lambda index: checked(record := {"index": index}) is record, COUNT)
    loader = stoker.DataLoader(dataset, COUNT)
    assert torch.cat([*loader, *loader]).all()


def test_a_large_argument_that_is_edited_between_two_calls_shows():
    def sample(index):
        before = total(frame := pd.DataFrame(np.full(9000, index + 1)))
        frame[0] *= 2
        return before, total(frame)

    total, dataset = stoker.pure(lambda frame: slowly(frame[0].sum())), Calls(sample, COUNT)
    loader = stoker.DataLoader(dataset, 3)
    assert_same([*loader, *loader], 2 * list(data.DataLoader(dataset, 3)))
    assert hits(loader)


def test_a_method_that_sets_an_attribute_sets_it_each_time():
    class Clips(Record):
        @stoker.pure
        def load(self, index):
            self.values = slowly(index)

    clips = Clips(0)
    dataset = Calls(lambda index: (clips.load(index), clips.values)[1], COUNT)
    assert_as_in_torch(lambda kind: [list(kind(dataset, 3)) for _ in range(3)])


def test_results_stay_off_the_disk(tmp_path):
    loader = stoker.DataLoader(Calls(features, COUNT), 3, cache_dir=tmp_path)
    list(loader), list(loader)
    assert hits(loader) == COUNT and not [it for it in tmp_path.rglob("*") if it.is_file()]


@pytest.mark.parametrize("wrong", [Table, print, lambda: (yield)])
def test_what_is_no_plain_function_is_refused(wrong):
    with pytest.raises(stoker.StokerError, match=r"@stoker\.pure"):
        stoker.pure(wrong)
