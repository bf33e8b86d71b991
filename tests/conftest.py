import gc
from pathlib import Path

import pytest
import torch

SHARED_DATA = Path(__file__).parents[2] / "shared" / "data"


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture
def no_old_workers():
    """Earlier tests' tracebacks hold their iterators."""
    gc.collect()


def shared_folder(name):
    if not (SHARED_DATA / name).is_dir():
        pytest.skip(f"needs {SHARED_DATA / name}")
    return SHARED_DATA / name


@pytest.fixture(scope="session")
def photos():
    return shared_folder("photos")


@pytest.fixture(scope="session")
def odd_images():
    return shared_folder("odd-images")
