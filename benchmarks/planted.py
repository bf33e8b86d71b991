"""Training loops with a planted cause. Each takes `fixed`, and is then its own twin.

A case returns what `train` needs. `CASES` gives the kind that should come first, and a word that
its place should hold.
"""

import io
import itertools
import os
import signal
import threading
import time
from functools import cache

import numpy as np
import torch
from PIL import Image, ImageFilter
from torch.utils.data import DataLoader, Dataset, DistributedSampler, TensorDataset
from torchvision import transforms as T

CASES = {}


def case(kind, place="planted.py", sound=True):
    """`sound` says whether the fixed twin should draw no warning at all."""

    def register(function):
        CASES[function.__name__] = function, kind, place, sound
        return function

    return register


def train(loader, step=0.02, epochs=1, use=None):
    for _ in range(epochs):
        for batch in loader:
            if use:
                use(batch)
            time.sleep(step)


class Made(Dataset):
    def __init__(self, make, length):
        self.make, self.length = make, length

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        return self.make(index)


def burn(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        sum(range(200))


@cache
def jpeg(side):
    pixels = np.random.default_rng(0).integers(256, size=(side // 8, side // 8, 3), dtype="u1")
    Image.fromarray(pixels).resize((side, side)).save(file := io.BytesIO(), "JPEG")
    return file.getvalue()


class Smudge:
    def __call__(self, image):
        return image.filter(ImageFilter.MedianFilter(3))


def small(index):
    return torch.zeros(8), index


@case("slow-read", "fetch")
def slow_read(fixed):
    def fetch(index):
        time.sleep(0 if fixed else 0.012)
        return small(index)

    train(DataLoader(Made(fetch, 400), 8, num_workers=2))


@case("slow-decode")
def slow_decode(fixed):
    data, crop = jpeg(64 if fixed else 2000), T.Compose([T.CenterCrop(64), T.ToTensor()])
    images = Made(lambda _: crop(Image.open(io.BytesIO(data)).convert("RGB")), 320)
    train(DataLoader(images, 8, num_workers=2))


@case("slow-transform", "Smudge")
def slow_transform(fixed):
    steps = [Smudge(), T.Resize(48, T.InterpolationMode.NEAREST)][:: -1 if fixed else 1]
    image, pipeline = Image.open(io.BytesIO(jpeg(256))).copy(), T.Compose([*steps, T.ToTensor()])
    train(DataLoader(Made(lambda _: pipeline(image), 320), 8, num_workers=2))


@case("slow-dataset-code", "row_of")
def slow_rows(fixed):
    import pandas as pd

    frame = pd.DataFrame({"id": np.arange(200_000).astype(str), "x": 1.0})
    values = frame.x.to_numpy()

    def row_of(index):
        return values[index] if fixed else frame[frame.id == str(index)].x.iloc[0]

    train(DataLoader(Made(row_of, 1600), 32, num_workers=2), 0.005)


@case("slow-collate", "pad")
def slow_collate(fixed):
    def pad(rows):
        batch = torch.zeros(len(rows), 500)
        for n, row in enumerate(() if fixed else rows):
            for m, value in enumerate(row):
                batch[n, m] = value
        return batch

    train(DataLoader(Made(lambda _: [1] * 500, 1600), 32, num_workers=2, collate_fn=pad), 0.01)


@case("slow-sampler", "Picky")
def slow_sampler(fixed):
    class Picky:
        def __iter__(self):
            for index in range(400):
                burn(0 if fixed else 0.004)
                yield index

    train(DataLoader(Made(small, 400), 8, sampler=Picky(), num_workers=2))


@case("slow-transfer")
def many_tensors(fixed):
    def fetch(_):
        return torch.zeros(200, 4) if fixed else [torch.zeros(4) for _ in range(200)]

    train(DataLoader(Made(fetch, 100), 2, num_workers=2))


@case("slow-transfer")
def huge_batches(fixed):
    volume = torch.zeros(64 if fixed else 4_000_000)
    train(DataLoader(Made(lambda _: volume, 160), 4, num_workers=2), 0.01)


@case("slow-startup", sound=False)
def slow_startup(fixed):
    options = {"worker_init_fn": lambda _: time.sleep(0.25), "persistent_workers": fixed}
    train(DataLoader(Made(small, 64), 8, num_workers=2, **options), epochs=8)


@case("slow-startup")
def new_iterator_each_step(fixed):
    loader = DataLoader(Made(small, 800), 8, num_workers=2)
    batches = iter(loader)
    for _ in range(40):
        next(batches if fixed else iter(loader))
        time.sleep(0.02)


@case("slow-startup")
def a_loader_for_each_client(fixed):
    for client in range(30):
        train(DataLoader(Made(small, 130 + client), 32, num_workers=0 if fixed else 2), 0.005)


@case("slow-outliers")
def outliers(fixed):
    def fetch(index):
        burn(0.5 if index % 100 == 42 and not fixed else 0.0005)
        return small(index)

    train(DataLoader(Made(fetch, 480), 8, num_workers=2), 0.015)


@case("per-sample-overhead", "TensorDataset")
def rows_one_by_one(fixed):
    rows = TensorDataset(torch.randn(300_000, 16), torch.arange(300_000))
    if fixed:
        import stoker

        return train(stoker.DataLoader(rows, 1024, shuffle=True), 0.003)
    train(DataLoader(rows, 1024, shuffle=True), 0.003)


@case("too-few-workers")
def too_few_workers(fixed):
    dataset = Made(lambda index: burn(0.003) or small(index), 400)
    train(DataLoader(dataset, 8, num_workers=2 if fixed else 0))


@case("cpu-contention")
def one_core_for_all(fixed):
    def tie(_):
        fixed or os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})

    dataset = Made(lambda index: burn(0.004) or small(index), 400)
    train(DataLoader(dataset, 8, num_workers=2, worker_init_fn=tie))


@case("cpu-contention")
def threads_in_each_worker(fixed):
    def fetch(index):
        values = torch.full((300, 300), float(index))
        for _ in range(30):
            values = (values * 1.01).sin()
        return values[0].clone()

    def use_threads(_):
        torch.set_num_threads(1 if fixed else 4 * len(os.sched_getaffinity(0)))

    train(DataLoader(Made(fetch, 320), 8, num_workers=2, worker_init_fn=use_threads), 0.025)


@case("slow-read", "download")
def reading_behind_a_helper(fixed):
    def download(index):
        time.sleep(0 if fixed else 0.002 + index % 7 * 0.002)
        return small(index)

    def load_and_augment(index):
        return download(index)

    train(DataLoader(Made(lambda index: load_and_augment(index), 400), 8, num_workers=2), 0.015)


@case("slow-transform", "Smudge", sound=False)
def transform_and_a_little_reading(fixed):
    image = Image.open(io.BytesIO(jpeg(256))).copy()
    pipeline = T.Compose([Smudge(), T.PILToTensor()][fixed:])
    images = Made(lambda _: time.sleep(0.003) or pipeline(image)[:, :8, :8], 320)
    train(DataLoader(images, 8, num_workers=2), 0.01)


@case("slow-read", sound=False)
def reading_and_a_little_code(fixed):
    def fetch(index):
        time.sleep(0 if fixed else 0.01)
        return burn(0.003) or small(index)

    train(DataLoader(Made(fetch, 400), 8, num_workers=2), 0.01)


@case("memory-leak", "seen")
def dataset_keeps_samples(fixed):
    class Keeping(Made):
        def __getitem__(self, index):
            self.seen[0 if fixed else index] = np.ones(60_000)
            return index

    dataset = Keeping(None, 800)
    dataset.seen = {}
    train(DataLoader(dataset, 8, num_workers=2))


@case("memory-leak")
def loop_keeps_batches(fixed):
    loader = DataLoader(Made(lambda _: torch.ones(60_000), 800), 8)
    train(loader if fixed else itertools.islice(itertools.cycle(loader), 99))


@case("copy-on-write", "names")
def big_list_is_copied(fixed):
    class Listed(Made):
        def __getitem__(self, index):
            return sum(len(name) for name in self.names[index * 4000 : (index + 1) * 4000 : 16])

    dataset, names = Listed(None, 500), [f"{n:080}" for n in range(2_000_000)]
    dataset.names = np.array(names, "S") if fixed else names
    train(DataLoader(dataset, 8, num_workers=2))


@case("descriptor-leak")
def labels_are_kept(fixed):
    kept = []
    loader = DataLoader(Made(small, 2400), 8, num_workers=2)
    train(loader, 0.006, use=lambda batch: kept.append(batch[1].clone() if fixed else batch[1]))


@case("worker-hang", "Made")
def lock_held_at_fork(fixed):
    lock = threading.Lock()
    fixed or lock.acquire()
    dataset = Made(lambda index: index == 50 and lock.acquire(), 100)
    train(DataLoader(dataset, 4, num_workers=2, timeout=2))


@case("worker-death", "Made")
def worker_is_killed(fixed):
    def fetch(index):
        burn(0.0005)
        return os.kill(os.getpid(), signal.SIGKILL) if index == 50 and not fixed else index

    train(DataLoader(Made(fetch, 100), 4, num_workers=2))


@case("same-order")
def no_set_epoch(fixed):
    dataset = Made(small, 160)
    loader = DataLoader(dataset, 8, sampler=DistributedSampler(dataset, 2, 0))
    for epoch in range(3):
        loader.sampler.set_epoch(epoch * fixed)
        train(loader)


@case("repeated-randomness", "rng")
def held_generator(fixed):
    rng = np.random if fixed else np.random.default_rng(0)
    train(DataLoader(Made(lambda _: rng.random(), 200), 8, True, num_workers=2))
