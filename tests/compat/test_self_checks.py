"""A private name that a library has changed costs speed, and never the job."""

import os
import subprocess
import sys

import pytest
from PIL import Image
from same_batches import assert_as_in_torch, ran
from torchvision import transforms as v1
from torchvision.datasets import ImageFolder
from toy_data import Calls

from stoker.compat import loading, pillow
from stoker.fallback import Event

STEPS = v1.Compose([v1.RandomResizedCrop(16), v1.ToTensor()])


def explained(dataset):
    """After an epoch that equals torch's, and in which no kernel ran."""

    def run(kind):
        run.loader = kind(dataset, 4)
        return list(run.loader)

    assert_as_in_torch(run)
    assert not ran(run.loader)[Event.WHOLE_BATCH] + ran(run.loader)[Event.FUSED_CALL]
    return " ".join(run.loader.explain().split())


@pytest.fixture(autouse=True)
def checked_again():
    checks = loading.missing_name, pillow.allows_lazy_images
    for check in checks:
        check.cache_clear()
    yield
    for check in checks:
        check.cache_clear()


def test_torch(image_folder, monkeypatch):
    monkeypatch.delattr("torch.multiprocessing._set_thread_name")
    assert "has no torch.multiprocessing._set" in explained(ImageFolder(image_folder, STEPS))


def test_pillow(image_folder, monkeypatch):
    monkeypatch.setattr(pillow, "PIXELS", "_renamed")
    paths = sorted(image_folder.glob("*/0*"))
    dataset = Calls(lambda index: STEPS(Image.open(paths[index])), 8)
    assert "keeps its pixels in a way" in explained(dataset)


def test_numba(image_folder, tmp_path):
    code = """
import sys, warnings, stoker
from torchvision import datasets, transforms as T
import stoker.compat.numba
stoker.compat.numba.symbol_of = None
dataset = datasets.ImageFolder(sys.argv[1], T.Compose([T.Resize((8, 8)), T.ToTensor()]))
with warnings.catch_warnings(record=True) as caught:
    print(sum(len(y) for _, y in stoker.DataLoader(dataset, 4)))
print("ordinary way" in str(caught[0].message))
"""
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path), "STOKER_STRICT": "0"}
    shown = subprocess.check_output([sys.executable, "-c", code, image_folder], env=environment)
    assert shown.split() == [b"16", b"True"]
