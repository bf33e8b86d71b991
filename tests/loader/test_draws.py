"""Random draws are torch's, with any number of workers; and "auto" repeats with any count."""

import itertools
import random
import threading
import time
import traceback

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from same_batches import assert_as_in_torch, assert_read_whole, assert_same, outcome, ran
from torch.utils import data
from torchvision import transforms as v1
from torchvision.datasets import ImageFolder
from toy_data import Calls, Made, Noisy, die_once, flat

import stoker
from stoker.fallback import Event
from stoker.loader import limits
from stoker.loader.workers.autoscaler import Autoscaler

CROPS = v1.Compose([v1.RandomResizedCrop(16), v1.RandomHorizontalFlip(), v1.ToTensor()])


def draws(index):
    count = 1 + index % 3  # So that one sample too many or too few would shift all that follow.
    return torch.tensor([index, torch.rand(count)[-1], np.random.randn(), random.gauss(0, 1)])


def seed_from_worker(_):
    np.random.seed(torch.initial_seed() % 2**32)


def seed_fixed(worker):
    np.random.seed(1234 + worker)


class Buckets:
    """Its `__len__` runs through an epoch, which changes the next one."""

    epoch = 0

    def __iter__(self):
        self.epoch += 1
        yield from np.random.default_rng(self.epoch).permutation(12).reshape(4, 3).tolist()

    def __len__(self):
        return sum(1 for _ in self)


ORDERS = {
    "sequential": lambda n, g: {"batch_size": 3},
    "shuffled": lambda n, g: {"batch_size": 2, "shuffle": True, "drop_last": True},
    "unbatched": lambda n, g: {"batch_size": None, "shuffle": True},
    "weighted": lambda n, g: {
        "batch_size": 3,
        "sampler": data.WeightedRandomSampler(range(1, n + 1), n, generator=g),
    },
    "replacement": lambda n, g: {
        "batch_size": 4,
        "sampler": data.RandomSampler(range(n), True, 70, g),
    },
    "distributed": lambda n, g: {
        "batch_size": 2,
        "sampler": data.DistributedSampler(range(n), 2, 1),
    },
    "buckets": lambda n, g: {"batch_sampler": Buckets()},
}


@st.composite
def runs(draw):
    """A function that runs three epochs of a dataset, some of them cut short."""
    workers, order = draw(st.integers(0, 3)), draw(st.sampled_from(list(ORDERS)))
    chosen = {"num_workers": workers}
    if workers:
        chosen["persistent_workers"] = draw(st.booleans())
        chosen["prefetch_factor"] = draw(st.sampled_from([None, 1, 3]))
        chosen["worker_init_fn"] = draw(st.sampled_from([None, None, seed_from_worker, seed_fixed]))
    own = draw(st.booleans())
    lengths = draw(st.lists(st.sampled_from([None, None, 0, 1, 2]), min_size=3, max_size=3))

    def run(kind, dataset):
        generator = torch.Generator().manual_seed(5) if own else None
        more = ORDERS[order](len(dataset), generator)
        loader = kind(dataset, generator=generator, **chosen, **more)
        run.tally = ran(loader) if kind is stoker.DataLoader else None
        seen = [[(b, torch.rand(1)) for b in itertools.islice(loader, n)] for n in lengths]
        return seen, torch.rand(1, generator=generator)

    run.order = order
    return run


@settings(max_examples=50, deadline=None, derandomize=True)
@given(runs(), st.integers(0, 99))
def test_own_code_draws_as_in_torch(run, seed):
    assert_as_in_torch(lambda kind: run(kind, Calls(draws, 25)), seed)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(runs(), st.booleans())
def test_fused_steps_draw_as_in_torch(image_folder, run, joined):
    dataset = ImageFolder(image_folder, CROPS)
    if joined:
        fixed = ImageFolder(image_folder, v1.Compose([v1.Resize((16, 16)), v1.ToTensor()]))
        dataset = data.Subset(dataset + fixed + dataset, range(0, 48, 3))
    assert_as_in_torch(lambda kind: run(kind, dataset))
    assert run.order == "unbatched" or not run.tally[Event.SAMPLE_BATCH]


@settings(max_examples=25, deadline=None, derandomize=True)
@given(runs())
def test_rows_come_in_torchs_order(run):
    dataset = data.TensorDataset(torch.arange(50.0).view(25, 2), torch.arange(25))
    assert_as_in_torch(lambda kind: run(kind, dataset))
    assert run.order == "unbatched" or not run.tally[Event.SAMPLE_BATCH]


@pytest.mark.parametrize("persistent", [False, True])
def test_streams_draw_as_in_torch(persistent):
    class Drawing(data.IterableDataset):
        def __iter__(self):
            return map(draws, range(data.get_worker_info().id, 30, 2))

    def run(kind):
        loader = kind(Drawing(), 2, num_workers=2, persistent_workers=persistent)
        return [list(itertools.islice(loader, count)) for count in (3, None, None)]

    assert_as_in_torch(run)


@pytest.mark.parametrize("persistent", [False, True])
@pytest.mark.parametrize(
    "make",
    [
        np.random.default_rng,
        np.random.RandomState,
        lambda n: np.random.RandomState(np.random.PCG64(n)),
    ],
)
def test_a_held_generator_is_torchs_unless_shuffled(make, persistent):
    def run(kind, **order):
        dataset = Made(lambda self, _: self.rng.random(), 8, rng=make(0))
        loader = kind(dataset, num_workers=2, persistent_workers=persistent, **order)
        return flat(loader) + flat(loader)

    assert_as_in_torch(run)
    assert_as_in_torch(lambda kind: run(kind, batch_sampler=[[7, 1], [3, 2], [0, 5]]))
    assert len(set(run(stoker.DataLoader, shuffle=True))) == 16


def test_a_held_generator_keeps_the_seed_that_worker_init_fn_gave_it():
    def init(worker):
        data.get_worker_info().dataset.rng.seed(worker)

    dataset = Made(lambda self, _: self.rng.random(), 8, rng=random.Random(0))
    assert_as_in_torch(
        lambda kind: flat(kind(dataset, 2, True, num_workers=2, worker_init_fn=init))
    )


def lazily(self, index):
    time.sleep(random.SystemRandom().random() * 0.002)
    if self.rng is None:
        self.rng = np.random.default_rng(data.get_worker_info().seed)
    return self.rng.random() + self.more(index)


@pytest.mark.filterwarnings("ignore:DataLoader worker")
@pytest.mark.parametrize("at", [0, 13])
def test_a_redo_draws_as_an_unbroken_run(tmp_path, at):
    def run(kind):
        fetch = int if kind is data.DataLoader else die_once(tmp_path / "died", at)
        dataset = Made(lazily, 24, rng=None, more=lambda index: draws(fetch(index)))
        return list(kind(dataset, 2, num_workers=2))

    assert_as_in_torch(run)
    assert (tmp_path / "died").exists()


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("converts", [False, True])
def test_draws_go_on_after_a_damaged_file(image_folder, tmp_path, workers, converts):
    from PIL import Image

    paths = sorted(image_folder.glob("*/0*.jpg"))
    (tmp_path / "cut.jpg").write_bytes(paths[0].read_bytes()[:-900])
    paths[2] = tmp_path / "cut.jpg"

    def converted(self, index):
        return self.steps(Image.open(self.paths[index]).convert("RGB"))

    def as_opened(self, index):
        return self.steps(Image.open(self.paths[index]))

    def run(kind):
        dataset = Made(converted if converts else as_opened, 8, paths=paths, steps=CROPS)
        batches = iter(
            kind(dataset, batch_sampler=[range(4), range(4, 8)] * 2, num_workers=workers)
        )
        seen = []
        for _ in range(4):
            try:
                seen.append(next(batches))
            except OSError as error:
                traceback.clear_frames(error.__traceback__)  # Or torch's workers linger.
                seen.append(None)
        return seen

    assert_as_in_torch(run)


@pytest.mark.parametrize("own_code", [False, True])
def test_another_threads_draws_are_never_rewound(image_folder, own_code):
    dataset = ImageFolder(image_folder, CROPS)
    loader, drawn = stoker.DataLoader(Calls(dataset.__getitem__) if own_code else dataset, 8), []
    list(loader)
    prefetcher = threading.Thread(target=lambda: [list(loader) for _ in range(30)])
    prefetcher.start()
    while prefetcher.is_alive():
        values = torch.rand(300).tolist()
        drawn += zip(values, values[1:], values[2:], strict=False)
        time.sleep(0.001)
    assert len(set(drawn)) == len(drawn)
    assert ran(loader)[Event.FUSED_CALL if own_code else Event.WHOLE_BATCH]


def with_auto(monkeypatch, count, dataset, **options):
    """Two epochs, with the worker count held at `count`. With 0 the main process stands in."""

    def revise(self, *_):
        self.workers = max(1, count)

    monkeypatch.setattr(Autoscaler, "revise", revise)
    for name in ("HANDOVER_SECONDS", "LONGEST_HANDOVER_SECONDS"):
        monkeypatch.setattr(limits, name, 0.0 if count else 10.0)

    def run(kind):
        loader = kind(dataset, 1, num_workers="auto", **options)
        return [torch.cat([batch[1] for batch in loader]) for _ in range(2)]

    return outcome(run, stoker.DataLoader)[0]


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("init", [None, seed_fixed, seed_from_worker])
@pytest.mark.parametrize("persistent", [False, True])
def test_auto_repeats_with_any_count(monkeypatch, shuffle, init, persistent):
    options = {"shuffle": shuffle, "worker_init_fn": init, "persistent_workers": persistent}
    first, second = wanted = with_auto(monkeypatch, 1, Noisy(40), **options)
    for count in (0, 3):
        assert_same(with_auto(monkeypatch, count, Noisy(40), **options), wanted)
    # The columns are torch's, NumPy's and Python's generators, and the held one.
    repeats = [torch.equal(first[:, column], second[:, column]) for column in range(4)]
    as_in_torch = [False, init is seed_fixed, False, not shuffle]
    assert repeats == [each and not persistent for each in as_in_torch]
    assert first.unique().numel() == first.numel()


@pytest.mark.parametrize("is_known", [True, False])
def test_auto_keeps_torchs_order_after_an_epoch_that_was_left_early(is_known):
    dataset = data.TensorDataset(torch.arange(38)) if is_known else Made(lambda _, i: i or 0, 38)

    def orders(kind, workers):
        generator = torch.Generator().manual_seed(1)
        loader = kind(dataset, 4, True, num_workers=workers, generator=generator)
        return loader, [next(iter(loader)), list(zip(loader, loader, strict=True)), list(loader)]

    loader, got = orders(stoker.DataLoader, "auto")
    assert_same(got, orders(data.DataLoader, 2)[1])
    assert bool(ran(loader)[Event.WHOLE_BATCH]) == is_known


def test_auto_seeds_a_generator_that_is_made_on_first_use(monkeypatch):
    dataset = Made(lambda self, index: (0, lazily(self, index)), 30, rng=None, more=int)
    assert_same(with_auto(monkeypatch, 3, dataset), with_auto(monkeypatch, 1, dataset))


def test_auto_draws_the_same_on_threads_and_in_workers(image_folder):
    def run(dataset, **options):
        run.loader = stoker.DataLoader(dataset, 5, True, num_workers="auto", **options)
        return outcome(lambda _: [list(run.loader) for _ in range(2)], None)

    dataset = ImageFolder(image_folder, CROPS)
    wanted = run(Calls(dataset.__getitem__))
    for options in ({}, {"worker_init_fn": abs}):
        assert_same(run(dataset, **options), wanted)
        assert_read_whole(run.loader)


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("is_global", [False, True])
def test_a_samplers_generator_moves_when_torchs_would(workers, is_global):
    def run(kind):
        generator = torch.default_generator if is_global else torch.Generator().manual_seed(1)
        run.loader = kind(torch.arange(103), 4, True, num_workers=workers, generator=generator)
        return [
            (batch, generator.get_state())
            for count in (3, None)
            for batch in itertools.islice(run.loader, count)
        ]

    assert_as_in_torch(run)
    assert_read_whole(run.loader)
