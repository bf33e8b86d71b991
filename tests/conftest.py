import gc
import multiprocessing
import os
import signal
import time
from pathlib import Path

import pytest
import torch
from PIL import Image

from stoker.api.demo_images import write_images
from stoker.cache import job
from stoker.cache.keys import SETTLE_SECONDS

SHARED_DATA = Path(__file__).parents[2] / "shared" / "data"
# A fast path that fails in a way that nobody foresaw raises, here and in child processes.
os.environ["STOKER_STRICT"] = "1"
#: Their datasets hold closures, which any other start method would have to pickle.
FORKED_FOLDERS = {
    "adapters",
    "cache",
    "diagnosis",
    "integrations",
    "loader",
    "patching",
    "record",
    "verification",
}


def pytest_collection_finish():
    # Each full collection would otherwise go through the objects of all the imported libraries.
    gc.collect()
    gc.freeze()
    # A shell starts a background job with Ctrl-C ignored, which the tests' children would inherit.
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture(scope="session", autouse=True)
def own_cache_folder(tmp_path_factory):
    os.environ["STOKER_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture
def start_method():
    """A function that sets the default start method, for one test."""
    before = multiprocessing.get_start_method(allow_none=True)
    yield lambda method: multiprocessing.set_start_method(method, force=True)
    multiprocessing.set_start_method(before, force=True)


@pytest.fixture
def forked(start_method):
    start_method("fork")


@pytest.fixture(autouse=True)
def fork_for_closures(request):
    if request.path.relative_to(Path(__file__).parent).parts[0] in FORKED_FOLDERS:
        request.getfixturevalue("forked")


@pytest.fixture(autouse=True)
def empty_cache():
    job.leave()


@pytest.fixture(autouse=True)
def no_trials(monkeypatch):
    """Tests' samples are tiny, and are to go through the stand-ins all the same."""
    monkeypatch.setattr("stoker.loader.planning.trials.FIRST_WAIT", 10**9)


@pytest.fixture
def no_old_workers():
    """Earlier tests' tracebacks hold their iterators."""
    gc.collect()


@pytest.fixture(scope="session")
def image_folder(tmp_path_factory):
    """Files of each common sort, old enough to be cached."""
    folder = tmp_path_factory.mktemp("images")
    write_images(folder, 8)
    image = Image.open(folder / "class0" / "00000.jpg")
    image.convert("L").save(folder / "class0" / "grey.jpg")
    image.convert("CMYK").save(folder / "class1" / "cmyk.jpg")
    image.save(folder / "class1" / "progressive.jpg", progressive=True)
    image.save(folder / "class1" / "full.jpg", subsampling=0, restart_marker_rows=1)
    image.resize((90, 70)).save(folder / "class2" / "small.png")
    image.convert("P").save(folder / "class2" / "palette.png")
    image.convert("RGBA").save(folder / "class3" / "alpha.png")
    image.save(folder / "class3" / "really_png.jpg", "PNG")
    time.sleep(SETTLE_SECONDS)
    return folder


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
