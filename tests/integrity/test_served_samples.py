"""Which samples and files a check counts as a loader's."""

import json
import random

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import (
    DataLoader,
    Dataset,
    SubsetRandomSampler,
    TensorDataset,
    WeightedRandomSampler,
)
from toy_data import InfiniteLoader

import stoker

pytestmark = pytest.mark.usefixtures("forked")


def found(result):
    return {finding.kind: finding for finding in result.findings if finding.severity != "note"}


def test_samples_that_only_later_epochs_draw_are_checked():
    rows = torch.rand(60, 16)
    sampler = WeightedRandomSampler([1.0] * 40 + [0.0] * 20, 20)
    train = DataLoader(TensorDataset(rows), 4, sampler=sampler)
    result = stoker.check(train, TensorDataset(rows[30:].clone()))
    assert result.splits[0]["samples_seen"] == 40
    assert sorted(found(result)["leakage"].samples) == [[30 + n, n] for n in range(10)]


def test_the_rest_of_a_dataset_that_samplers_split_is_no_leak():
    dataset = TensorDataset(torch.rand(60, 16))
    train = DataLoader(dataset, 16, sampler=SubsetRandomSampler(range(40)), drop_last=True)
    result = stoker.check(train, DataLoader(dataset, 16, sampler=range(40, 60)))
    assert [split["samples_seen"] for split in result.splits] == [40, 20]
    assert not found(result)


class Mosaics(Dataset):
    def __init__(self, paths):
        self.paths = paths

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        paths = [self.paths[index], *random.choices(self.paths, k=3)]
        random.shuffle(paths)
        return np.concatenate([np.asarray(Image.open(path)) for path in paths])


def test_each_file_of_a_dataset_of_mosaics_is_scanned(tmp_path):
    paths = [str(tmp_path / f"{n}.png") for n in range(24)]
    for path, pixels in zip(paths, torch.randint(256, (24, 32, 32, 3)).byte(), strict=True):
        Image.fromarray(pixels.numpy()).save(path)
    assert stoker.check(DataLoader(Mosaics(paths), 4, shuffle=True)).images == 24


class Noisy(Dataset):
    def __init__(self):
        self.generator = np.random.default_rng(0)

    def __len__(self):
        return 40

    def __getitem__(self, index):
        return self.generator.random(8) + index, index % 2


def test_an_endless_loader_has_epochs_of_its_length_and_keeps_its_worker():
    result = stoker.check(InfiniteLoader(Noisy(), 4, shuffle=True, num_workers=1))
    assert result.class_counts == {"train": {"0": 20, "1": 20}}
    assert "randomness in workers" in result.checks[0]
    assert not found(result) and not result.skipped


class OwnShare:
    def __init__(self):
        self.rank, self.num_replicas = 0, 1

    def __iter__(self):
        return iter(torch.randperm(20).tolist())


def test_ranks_that_were_not_simulated_are_not_listed_as_checked():
    result = stoker.check(DataLoader(TensorDataset(torch.rand(20, 4)), 4, sampler=OwnShare()))
    assert "other ranks" in result.skipped[0] and "other ranks" not in result.checks[0]


def test_files_that_an_index_names_are_all_scanned(tmp_path):
    pytest.importorskip("pycocotools")
    from torchvision.datasets import CocoDetection
    from torchvision.transforms import PILToTensor

    class Pictures(CocoDetection):
        def __getitem__(self, index):
            return super().__getitem__(index)[0]

    images = [{"id": 7 * n, "file_name": f"{n * 31 % 997:x}.png"} for n in range(400)]
    for image, pixels in zip(images, torch.randint(256, (400, 32, 32, 3)).byte(), strict=True):
        Image.fromarray(pixels.numpy()).save(tmp_path / image["file_name"])
    (index := tmp_path / "index.json").write_text(json.dumps({"images": images, "annotations": []}))
    result = stoker.check(DataLoader(Pictures(tmp_path, index, PILToTensor()), 4, shuffle=True))
    assert result.images == 400


class Patches(Dataset):
    """Sample 5 is flat in its first `times` draws."""

    def __init__(self, times):
        self.times = times

    def __len__(self):
        return 40

    def __getitem__(self, index):
        self.times -= index == 5
        return torch.rand(3, 32, 32) * (index != 5 or self.times < 0)


@pytest.mark.parametrize(("times", "severity"), [(2, "note"), (10**6, "warning")])
def test_a_crop_that_is_flat_by_chance_is_only_a_note(times, severity):
    result = stoker.check(DataLoader(Patches(times), 4, shuffle=True))
    (flat,) = (finding for finding in result.findings if "flat colour" in finding.evidence)
    assert (flat.severity, flat.samples) == (severity, [[5]])
