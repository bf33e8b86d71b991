"""What torch's loader promises, with torch's loader as the reference."""

import copy
import gc
import itertools
import multiprocessing
import os
import pickle
import time
from threading import Event, Thread

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from same_batches import assert_same
from torch.utils import data
from toy_data import SHAPES, Calls, Shaped, Stream, flat

import stoker
from stoker.loader import limits


def epochs(kind, dataset, seed, own_generator=False, **arguments):
    torch.manual_seed(seed)
    generator = torch.Generator().manual_seed(seed) if own_generator else None
    loader = kind(dataset, generator=generator, **arguments)
    seen = [[(batch, torch.rand(1)) for batch in loader] for _ in range(2)]
    return seen, torch.rand(1, generator=generator)


@st.composite
def arguments(draw):
    workers = draw(st.sampled_from([0, 0, 1, 2, 3]))
    chosen = {"batch_size": draw(st.sampled_from([None, 1, 3, 8])), "num_workers": workers}
    chosen["drop_last"] = chosen["batch_size"] is not None and draw(st.booleans())
    if workers:
        chosen["persistent_workers"] = draw(st.booleans())
        chosen["prefetch_factor"] = draw(st.sampled_from([None, 1, 4]))
    return chosen


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    st.sampled_from(list(SHAPES)), st.integers(1, 20), arguments(), st.integers(0, 99), st.data()
)
def test_map_style_epochs_equal_torchs(shape, length, chosen, seed, more):
    chosen |= {"shuffle": more.draw(st.booleans()), "own_generator": more.draw(st.booleans())}
    dataset = Shaped(shape, length)
    wanted = epochs(data.DataLoader, dataset, seed, **chosen)
    assert_same(epochs(stoker.DataLoader, dataset, seed, **chosen), wanted)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(0, 25), arguments())
def test_streams_equal_torchs(length, chosen):
    wanted = epochs(data.DataLoader, Stream(length), 0, **chosen)
    assert_same(epochs(stoker.DataLoader, Stream(length), 0, **chosen), wanted)


@pytest.mark.parametrize("workers", [0, 2, "auto"])
@pytest.mark.parametrize("own_generator", [False, True])
def test_known_code_equals_torchs(workers, own_generator):
    dataset = data.TensorDataset(torch.randn(50, 4), torch.arange(50))
    same = {"batch_size": 8, "shuffle": True, "own_generator": own_generator}
    wanted = epochs(data.DataLoader, dataset, 1, num_workers=2 if workers else 0, **same)
    assert_same(epochs(stoker.DataLoader, dataset, 1, num_workers=workers, **same), wanted)


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_other_start_methods(method):
    dataset = Shaped("large", 12)
    loader = stoker.DataLoader(dataset, 4, num_workers=1, multiprocessing_context=method)
    assert_same(list(loader), list(data.DataLoader(dataset, 4)))


class Drawing:
    """A sampler that draws from the generator that the loop uses too."""

    def __iter__(self):
        return (int(torch.randint(16, ())) for _ in range(20))


@pytest.mark.parametrize("workers", [0, 2])
def test_a_sampler_is_read_when_torch_reads_it(workers):
    same = {"batch_size": 2, "sampler": Drawing(), "num_workers": workers}
    wanted = epochs(data.DataLoader, Shaped("int", 16), 0, **same)
    assert_same(epochs(stoker.DataLoader, Shaped("int", 16), 0, **same), wanted)


def test_endless_sampler_with_any_keys():
    keys = itertools.cycle([("a", 1), ("b", 2)])
    loader = stoker.DataLoader(Calls(lambda key: key[1]), 3, sampler=keys, num_workers=2)
    assert flat(itertools.islice(loader, 2)) == [1, 2, 1, 2, 1, 2]


def test_what_a_worker_sees():
    def init(worker_id):
        data.get_worker_info().dataset.function = lambda _: (worker_id, torch.get_num_threads())

    loader = stoker.DataLoader(Calls(None, 8), None, num_workers=2, worker_init_fn=init)
    assert {tuple(sample) for sample in loader} == {(0, 1), (1, 1)}


def test_workers_see_changes_between_epochs():
    dataset = Calls(lambda _: 1, 2)
    loader = stoker.DataLoader(dataset, 2, num_workers=1)
    first = flat(loader)
    dataset.function = lambda _: 2
    assert first + flat(loader) == [1, 1, 2, 2]


def test_out_of_order_gives_every_sample():
    loader = stoker.DataLoader(Shaped("int", 40), 3, num_workers=3, in_order=False)
    assert sorted(flat(loader)) == list(range(40))


def test_custom_batches_travel_whole():
    def collate(samples):
        wide = torch.stack(samples)
        frozen = np.broadcast_to(np.arange(9000.0), (2, 9000))
        return {"view": wide[:, ::2], "sparse": wide.to_sparse(), "array": frozen, "all": samples}

    dataset = Calls(lambda index: torch.full((9000,), index + 1.0), 4)
    (got,) = stoker.DataLoader(dataset, 4, num_workers=1, collate_fn=collate)
    (wanted,) = data.DataLoader(dataset, 4, collate_fn=collate)
    assert got["view"].stride() == wanted["view"].stride()
    assert torch.equal(got["view"], wanted["view"])
    assert torch.equal(got["sparse"].to_dense(), wanted["sparse"].to_dense())
    assert_same([got["array"], got["all"]], [wanted["array"], wanted["all"]])
    got["array"][0, 0] = 5


def test_tensor_subclasses_keep_their_fields():
    from torchvision import tv_tensors

    def boxes(index):
        return tv_tensors.BoundingBoxes([[index, 0, 9, 9]], format="XYXY", canvas_size=(10, 10))

    (batch,) = stoker.DataLoader(Calls(boxes, 2), 2, num_workers=1, collate_fn=list)
    assert [(type(b), b.canvas_size, b[0, 0].item()) for b in batch] == [
        (tv_tensors.BoundingBoxes, (10, 10), index) for index in range(2)
    ]


@pytest.mark.parametrize("workers", [0, 2])
def test_kept_batches_stay_valid(workers):
    loader = stoker.DataLoader(Shaped("large", 24), 2, num_workers=workers)
    kept = [images.numpy()[1, 0] for n, (images, _) in enumerate(loader) if n % 3 == 0]
    for images, _ in loader:
        images.zero_()
    del loader
    gc.collect()
    assert [(view.min(), view.max()) for view in kept] == [(n, n) for n in (1, 7, 13, 19)]


def test_no_workers_reseeds_nothing():
    def run(kind):
        np.random.seed(0)
        return epochs(kind, Calls(lambda _: np.random.rand() + torch.rand(())), 0, batch_size=2)

    assert_same(run(stoker.DataLoader), run(data.DataLoader))


def test_auto_does_without_workers_that_only_cost(no_old_workers, monkeypatch):
    monkeypatch.setattr("stoker.loader.limits.HANDOVER_SECONDS", 1.0)
    loader = stoker.DataLoader(Calls(int, 3000), 2, num_workers="auto")
    batches = iter(loader)
    assert flat(itertools.islice(batches, 1400)) == list(range(2800))
    assert not multiprocessing.active_children()


def test_threads_keep_the_order():
    for workers in (0, 2):
        loader = stoker.DataLoader(Calls(int, 50), 4, num_workers=workers, threads="auto")
        assert flat(loader) == list(range(50))


@pytest.mark.parametrize(
    "bad",
    [
        {"num_workers": -1},
        {"prefetch_factor": 2},
        {"persistent_workers": True},
        {"shuffle": True, "sampler": [0]},
        {"batch_size": 0},
        {"num_workers": "many"},
        {"threads": -2},
        {"cache": "lots"},
        {"on_error": "ignore"},
        {"device": "gpu"},
    ],
)
def test_bad_arguments(bad):
    with pytest.raises(ValueError):
        stoker.DataLoader(Shaped("int", 4), **bad)


def test_it_is_torchs_loader_in_form():
    loader = stoker.DataLoader[int](Shaped("int", 9), 2, num_workers="auto", prefetch_factor=3)
    assert isinstance(loader, data.DataLoader) and len(loader) == len(iter(loader)) == 5
    assert loader.num_workers > 0
    with pytest.raises(ValueError, match="should not be set"):
        loader.batch_size = 3
    for twin in (copy.deepcopy(loader), pickle.loads(pickle.dumps(loader))):
        assert flat(twin) == list(range(9))


def test_device_delivers_the_same_batches():
    dataset = Shaped("tuple", 9)
    for workers in (0, 1):
        loader = stoker.DataLoader(dataset, 2, num_workers=workers, device="cpu")
        assert_same(list(loader), list(data.DataLoader(dataset, 2)))
    assert all(x.is_meta for x, *_ in stoker.DataLoader(dataset, 2, device="meta"))


def test_a_subclass_keeps_its_own_attributes():
    class Own(stoker.DataLoader):
        threads = property(lambda self: "many")

        def __init__(self, dataset):
            self.device = "mine"
            super().__init__(dataset, 2)
            self.skipped = self._options = self._engine = 7

        def cache(self):
            return "kept"

    loader = Own(Calls(int, 4))
    assert flat(loader) == [0, 1, 2, 3]
    assert (loader.device, loader.threads, loader.cache()) == ("mine", "many", "kept")
    assert loader.skipped == 7


class Refills:
    def __iter__(self):
        batch = []
        for index in range(16):
            batch.append(index)
            if len(batch) == 4:
                yield batch
                batch.clear()


class Lazy:
    def __iter__(self):
        return (iter(range(start, start + 4)) for start in range(0, 16, 4))


@pytest.mark.parametrize("workers", [0, 2, "auto"])
@pytest.mark.parametrize("sampler", [Refills, Lazy])
def test_batches_of_keys_that_do_not_last(sampler, workers):
    loader = stoker.DataLoader(Calls(int), batch_sampler=sampler(), num_workers=workers)
    assert flat(loader) == list(range(16))


class ItsOwnIterator:
    def __iter__(self):
        self.left = torch.randperm(16).view(4, 4).tolist()
        return self

    def __next__(self):
        if not self.left:
            raise StopIteration
        return self.left.pop()


class CountsByDrawing:
    def __iter__(self):
        yield from torch.randperm(16).view(4, 4).tolist()

    def __len__(self):
        return sum(1 for _ in self)


class RefusesToCount(CountsByDrawing):
    def __len__(self):
        raise RuntimeError("unknown until the epoch ends")


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("sampler", [ItsOwnIterator, CountsByDrawing, RefusesToCount])
def test_a_batch_sampler_draws_no_more_than_in_torch(sampler, workers):
    same = {"batch_sampler": sampler(), "num_workers": workers}
    wanted = epochs(data.DataLoader, Calls(int), 0, **same)
    assert_same(epochs(stoker.DataLoader, Calls(int), 0, **same), wanted)


def test_auto_keeps_a_worker_for_code_that_asks_about_it(monkeypatch):
    monkeypatch.setattr(limits, "HANDOVER_SECONDS", 10.0)
    dataset = Calls(lambda index: index + 0 * data.get_worker_info().id, 100)
    assert flat(stoker.DataLoader(dataset, num_workers="auto")) == list(range(100))


@pytest.mark.parametrize("inner", [Calls(int, 4), Stream(4)])
def test_auto_inside_another_loaders_worker(inner):
    dataset = Calls(lambda _: sum(flat(stoker.DataLoader(inner, 2, num_workers="auto"))), 2)
    assert flat(stoker.DataLoader(dataset, num_workers=1)) == [6, 6]


def test_a_dropped_stream_is_closed():
    closed = []

    class Reading(data.IterableDataset):
        def __iter__(self):
            try:
                yield from range(9)
            finally:
                closed.append(True)

    loader = stoker.DataLoader(Reading(), 2)
    next(iter(loader))
    assert closed


class Ragged(data.Dataset):
    """It only indexes, but its rows can't be stacked before they are summed."""

    def __init__(self):
        self.rows = [torch.ones(index + 1) for index in range(60)]

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        return self.rows[index].sum()


@pytest.mark.parametrize("workers", [0, 2, "auto"])
def test_known_code_that_keeps_failing_goes_to_workers(workers, no_old_workers):
    loader, batches, children = stoker.DataLoader(Ragged(), 4, num_workers=workers), [], 0
    for batch in loader:
        batches.append(batch)
        children = max(children, len(multiprocessing.active_children()))
    assert_same(batches, list(data.DataLoader(Ragged(), 4)))
    assert bool(children) == bool(workers) and not multiprocessing.active_children()


class Records(data.Dataset):
    def __init__(self, dtype):
        self.x, self.names = torch.rand(1003, 1, 5).to(dtype), [f"n{i}" for i in range(1003)]

    def __len__(self):
        return len(self.x)

    def __getitem__(self, index):
        return {"x": self.x[index], "more": (index, self.names[index]), "name": self.names[index]}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("size", [1, 7])
def test_small_batches_that_are_read_together(size, dtype):
    dataset = Records(dtype)

    def epochs(kind, workers):
        generator = torch.Generator().manual_seed(0)
        loader = kind(dataset, size, True, num_workers=workers, generator=generator)
        return list(loader), torch.rand(1, generator=generator)

    assert_same(epochs(stoker.DataLoader, "auto"), epochs(data.DataLoader, 0))


def test_a_worker_that_is_stopped_ends_its_streams_with_block(tmp_path):
    class Logged(data.IterableDataset):
        def __iter__(self):
            with (tmp_path / "log").open("w") as log:
                for i in itertools.count():
                    print(i, file=log)
                    yield i

    next(iter(stoker.DataLoader(Logged(), num_workers=1)))
    list(stoker.DataLoader(range(1), num_workers=1))  # It waits for the workers that are stopping.
    assert (tmp_path / "log").read_text().startswith("0\n")


def test_a_copy_keeps_its_own_place():
    loader = stoker.DataLoader(range(8), 2)
    next(iter(loader))
    state = loader.state_dict()
    assert flat(copy.copy(loader)) == list(range(8))
    assert loader.state_dict()["done"] == state["done"] == 1


@pytest.mark.parametrize(
    ("owner", "name", "stand_in"),
    [
        (data.Subset, "__getitems__", lambda self, keys: [7 for _ in keys]),
        (data._utils.fetch._MapDatasetFetcher, "fetch", lambda self, keys: torch.tensor([7, 7])),
        (data._utils.collate, "collate", lambda batch, **_: torch.tensor([7, 7])),
    ],
)
def test_a_replaced_part_of_torchs_loader_is_used(monkeypatch, owner, name, stand_in):
    monkeypatch.setattr(owner, name, stand_in)
    assert flat(stoker.DataLoader(data.Subset([1, 2, 3], [0, 1]), 2)) == [7, 7]


def test_auto_keeps_its_workers_while_another_thread_runs_the_users_code(monkeypatch):
    """To make a batch in this process would rewind that thread's draws."""
    monkeypatch.setattr(limits, "HANDOVER_SECONDS", 10.0)
    loader, done = stoker.DataLoader(Calls(lambda _: os.getpid(), 400), num_workers="auto"), Event()
    Thread(target=lambda: done.wait()).start()
    try:
        assert os.getpid() not in flat(loader)
    finally:
        done.set()


def test_auto_delivers_what_its_last_worker_made_before_it_goes_on_alone(monkeypatch):
    monkeypatch.setattr(limits, "HANDOVER_SECONDS", 1.0)
    loader = stoker.DataLoader(Calls(int, 40), num_workers="auto", prefetch_factor=6)
    batches = []
    for batch in loader:
        batches.append(batch)
        time.sleep(0.005)  # A step, in which the worker finishes all that it was given.
    assert flat(batches) == list(range(40))
