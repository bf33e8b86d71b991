"""A read fails in the first epoch only, and the reader hides it."""

import os
import resource
import time
from contextlib import suppress
from pathlib import Path

import av
import cv2
import numpy as np
import pytest
from same_batches import ran
from torch.utils import data
from toy_data import Calls
from video_scripts import digest

import stoker
from stoker.cache import job
from stoker.cache.keys import SETTLE_SECONDS
from stoker.fallback import Event
from stoker.patching.pure_calls import kept, ledger

FRAMES = 90


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    """Far larger than what FFmpeg reads as it opens it."""
    path = str(tmp_path_factory.mktemp("noise") / "noise.mkv")
    writer = cv2.VideoWriter(path, cv2.CAP_FFMPEG, cv2.VideoWriter.fourcc(*"mp4v"), 30, (128, 96))
    for frame in np.random.default_rng(0).integers(0, 256, (FRAMES, 96, 128, 3), np.uint8):
        writer.write(frame)
    writer.release()
    time.sleep(SETTLE_SECONDS)
    return path


def break_readers_of(path):
    """Their reads then give EIO, as nothing is mapped at the start of memory."""
    with open("/proc/self/mem", "rb") as unreadable:
        for link in Path("/proc/self/fd").iterdir():
            if os.path.realpath(link) == path:
                os.dup2(unreadable.fileno(), int(link.name))


def with_opencv(path, after_opening):
    capture = cv2.VideoCapture(path)
    after_opening(path)
    return list(iter(lambda: digest(capture.read()[1]), None))


def with_pyav(path, after_opening):
    frames = []
    with av.open(path) as container, suppress(av.FFmpegError):
        after_opening(path)
        frames.extend(digest(frame.to_ndarray()) for frame in container.decode(video=0))
    return frames


def as_listed_call(path, after_opening):
    def count():
        capture = cv2.VideoCapture.genuine(path) if is_patched() else cv2.VideoCapture(path)
        after_opening(path)
        return list(iter(capture.grab, False))

    return kept("cv2.count", path, count) if is_patched() else count()


def is_patched():
    return hasattr(cv2.VideoCapture, "genuine")


@pytest.mark.parametrize("read", [with_opencv, with_pyav, as_listed_call])
def test_what_a_failed_read_cut_short_is_not_kept(path, monkeypatch, read):
    monkeypatch.setattr(ledger.Ledger, "pays", lambda *_: True)
    job.leave()
    seen = []
    for kind in (data.DataLoader, stoker.DataLoader):
        faults = [break_readers_of]
        dataset = Calls(lambda _, f=faults: read(path, f.pop() if f else len), 1)
        loader = kind(dataset, batch_size=None)
        seen.append([sample for _ in range(3) for sample in loader])
    assert len(seen[0][0]) < len(seen[0][1]) == FRAMES
    assert seen[1] == seen[0]
    assert ran(loader)[Event.CACHE_HIT]


def test_a_pure_function_that_hid_a_failed_read_runs_again(videos, monkeypatch):
    path = str(videos / "a.png")

    @stoker.pure
    def size_or_zero(path, flags=cv2.IMREAD_COLOR):
        image = cv2.imread(path, flags)
        return 0 if image is None else image.size

    def sample(index):
        if not index:  # The cache's own files are opened here.
            return size_or_zero(path, cv2.IMREAD_GRAYSCALE)
        limits = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (faults.pop(), limits[1]) if faults else limits)
        try:
            return size_or_zero(path)
        finally:
            resource.setrlimit(resource.RLIMIT_NOFILE, limits)

    monkeypatch.setattr(ledger.Ledger, "pays", lambda *_: True)
    seen = []
    for kind in (data.DataLoader, stoker.DataLoader):
        faults = [0]
        loader = kind(Calls(sample, 2), batch_size=None)
        seen.append([size for _ in range(3) for size in loader][1::2])
    assert seen[1] == seen[0] == [0, *[cv2.imread(path).size] * 2]
    assert ran(loader)[Event.CACHE_HIT]
