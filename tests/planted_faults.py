"""Loaders with a planted fault. Each function takes `sound`, and is then its own twin."""

import random
import zipfile

import numpy as np
import torch
from torch.utils.data import (
    DataLoader,
    Dataset,
    DistributedSampler,
    Sampler,
    Subset,
    TensorDataset,
    random_split,
)
from torchvision import transforms as T
from toy_data import Calls, Stream

FAULTS = {}
X = torch.randn(200, 12, generator=torch.Generator().manual_seed(0))
Y = torch.arange(200) % 4
PIXELS = torch.rand(40, 3, 16, 16, generator=torch.Generator().manual_seed(0))


def fault(kind):
    def register(function):
        FAULTS[function.__name__] = kind, function
        return function

    return register


def train(dataset, **options):
    return {"train": DataLoader(dataset, 8, **{"shuffle": True} | options)}


def with_val(dataset, **options):
    return train(TensorDataset(X + 1, Y)) | {"val": DataLoader(dataset, 16, **options)}


class Pictures(Dataset):
    def __init__(self, transform, applies=True):
        self.transform, self.applies = transform, applies

    def __len__(self):
        return len(PIXELS)

    def __getitem__(self, index):
        return self.transform(PIXELS[index]) if self.applies else PIXELS[index], index % 2


@fault("repeated-randomness")
def held_generator(sound, folder):
    rng = np.random if sound else np.random.default_rng(0)
    return train(Calls(lambda i: X[i] + rng.random(), 200), num_workers=2)


@fault("repeated-randomness")
def seeded_by_worker_id(sound, folder):
    def seed(worker):
        random.seed(torch.initial_seed() if sound else worker)

    return train(Calls(lambda i: X[i] + random.random(), 200), num_workers=2, worker_init_fn=seed)


@fault("same-order")
def fixed_permutation(sound, folder):
    order = torch.randperm(200).tolist()
    return train(TensorDataset(X, Y), shuffle=sound, sampler=None if sound else order)


@fault("not-shuffled")
def sorted_by_class(sound, folder):
    return train(TensorDataset(X, Y.sort().values), shuffle=sound)


@fault("repeated-samples")
def stream_is_not_split(sound, folder):
    return train(Stream(100, split=sound), shuffle=None, num_workers=2)


@fault("repeated-samples")
def evaluation_is_padded(sound, folder):
    rows = TensorDataset(X[: 100 if sound else 101], Y[: 100 if sound else 101])
    return with_val(rows, sampler=DistributedSampler(rows, 4, 0, shuffle=False))


@fault("missed-samples")
def evaluation_drops_a_batch(sound, folder):
    return with_val(TensorDataset(X, Y), drop_last=not sound)


@fault("missed-samples")
def stop_iteration(sound, folder):
    return train(Calls(lambda i: next(iter(X[i : i + (sound or i != 77)])), 200))


@fault("missed-samples")
def stream_is_split_twice(sound, folder):
    class Twice(Stream):
        def __iter__(self):
            info, once = torch.utils.data.get_worker_info(), list(super().__iter__())
            return iter(once if sound or not info else once[info.id :: info.num_workers])

    return train(Twice(100), shuffle=None, num_workers=2)


@fault("uneven-ranks")
def ranks_differ_in_length(sound, folder):
    class Strided(Sampler):
        def __init__(self):
            self.rank, self.world_size = 0, 2

        def __iter__(self):
            mine = list(range(192 if sound else 193))[self.rank :: self.world_size]
            return iter(random.sample(mine, len(mine)))

    return train(TensorDataset(X, Y), shuffle=None, sampler=Strided())


@fault("shared-handle")
def archive_is_open(sound, folder):
    with zipfile.ZipFile(folder / "a.zip", "w") as archive:
        for n in range(40):
            archive.writestr(str(n), str(n).ljust(20_000))
    opened = [zipfile.ZipFile(folder / "a.zip")]

    def reopen(_):
        opened[0] = zipfile.ZipFile(folder / "a.zip") if sound else opened[0]

    return train(
        Calls(lambda i: int(opened[0].read(str(i))), 40), num_workers=2, worker_init_fn=reopen
    )


@fault("stale-worker-state")
def cache_is_filled_in_workers(sound, folder):
    class Caching(Calls):
        def __getitem__(self, index):
            return self.cache.setdefault(index, X[index])

    dataset = Caching(None, 200)
    dataset.cache = {}
    return train(dataset, num_workers=2, persistent_workers=sound)


@fault("sample-mutation")
def edits_in_place(sound, folder):
    stored = X.clone()
    return train(Calls(lambda i: stored[i] * 2 if sound else stored[i].mul_(2), 200))


@fault("sample-mutation")
def one_buffer_for_all(sound, folder):
    buffer = torch.zeros(12)
    return train(Calls(lambda i: (buffer.clone() if sound else buffer).copy_(X[i]), 200))


@fault("fetch-mismatch")
def inherited_batch_fetch(sound, folder):
    class Base(Calls):
        def __getitems__(self, indices):
            return [self[i] if sound else X[i] for i in indices]

    return train(Base(lambda i: X[i] * 2, 200))


@fault("start-unsafe")
def lambda_under_spawn(sound, folder):
    dataset = Calls(float if sound else lambda i: float(i), 200)
    return train(dataset, num_workers=1, multiprocessing_context="spawn")


@fault("bad-values")
def one_nan(sound, folder):
    values = X.clone()
    values[137, 3] = 0 if sound else torch.nan
    return train(TensorDataset(values, Y))


@fault("bad-values")
def scaled_twice(sound, folder):
    return train(Pictures(lambda image: image / (1 if sound else 255)))


@fault("bad-values")
def never_scaled(sound, folder):
    return train(Pictures(lambda image: image * 255 - 117 * sound))


@fault("bad-values")
def labels_from_one(sound, folder):
    dataset = TensorDataset(X, Y + (not sound))
    dataset.classes = list("abcd")
    return train(dataset)


@fault("bad-values")
def shapes_vary(sound, folder):
    return train(Calls(lambda i: X[i, : 12 - (i == 50 and not sound)], 200))


@fault("augmentation-missing")
def transform_is_never_applied(sound, folder):
    return train(Pictures(T.RandomCrop(12), applies=sound))


@fault("augmented-eval")
def split_shares_its_transform(sound, folder):
    first, second = random_split(Pictures(T.RandomCrop(12)), [30, 10])
    second = Subset(Pictures(T.CenterCrop(12)), second.indices) if sound else second
    return train(first) | {"val": DataLoader(second, 8)}


@fault("class-mismatch")
def classes_are_numbered_apart(sound, folder):
    loaders = with_val(TensorDataset(X, Y % 3))
    loaders["train"].dataset.classes = list("abcd")
    loaders["val"].dataset.classes = list("abcd" if sound else "acd")
    return loaders


@fault("leakage")
def subsets_overlap(sound, folder):
    rows = TensorDataset(X, Y)
    return train(Subset(rows, range(150))) | {
        "val": Subset(rows, range(150 if sound else 140, 200))
    }


@fault("leakage")
def rows_were_copied(sound, folder):
    return with_val(TensorDataset(torch.cat([X[:50], X[62:63] + (2 if sound else 1)]), Y[:51]))


@fault("class-imbalance")
def one_class_is_rare(sound, folder):
    labels = (torch.arange(200) < 8).long()
    even = torch.utils.data.WeightedRandomSampler(1 + 23.0 * labels, 200)
    return train(TensorDataset(X, labels), shuffle=not sound, sampler=even if sound else None)
