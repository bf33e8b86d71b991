"""Frames are stored only with time to spare, and are the same whenever that runs out."""

import random
from itertools import islice

import av
import cv2
import pytest
from same_batches import ran
from torchcodec.decoders import VideoDecoder
from toy_data import Calls
from video_scripts import digest, same_as_in_torch

import stoker
from stoker.cache.client import Cache
from stoker.fallback import Event
from stoker.patching.patches import standing_in
from stoker.patching.video import allowance, limits
from stoker.patching.video.allowance import seconds_left
from stoker.resources import Resources
from stoker.verification import timing


def with_torchcodec(path, start):
    return digest(VideoDecoder(path)[start : start + 35])


def with_opencv(path, start):
    capture = cv2.VideoCapture(path)
    capture.set(cv2.CAP_PROP_POS_FRAMES, start)
    return [digest(capture.read()[1]) for _ in range(35)]


def with_pyav(path, start):
    frames = islice(av.open(path).decode(video=0), start, start + 35)
    return [digest(frame.to_ndarray()) for frame in frames]


each_library = pytest.mark.parametrize("read", [with_torchcodec, with_opencv, with_pyav])


def hits_of(read, path, starts):
    """In each epoch of one clip."""
    left, hits = iter(starts), [0]
    loader = stoker.DataLoader(Calls(lambda _: bool(read(str(path), next(left))), 1))
    for _ in starts:
        list(loader)
        hits.append(ran(loader)[Event.CACHE_HIT] - sum(hits))
    return hits[1:]


@each_library
def test_nothing_is_stored_in_debt(videos, read, monkeypatch):
    monkeypatch.setattr(allowance, "seconds_left", lambda: -0.001)
    assert hits_of(read, videos / "h264.mp4", [5, 5, 40, 20]) == [0] * 4


@each_library
def test_a_clip_that_repeats_is_stored_once_there_is_time(videos, read, monkeypatch):
    def read_in_debt_at_first(path, start):
        left = budget.pop(0)
        monkeypatch.setattr(allowance, "seconds_left", lambda: left)
        return read(path, start)

    budget = [-0.001, 0, -0.001]
    hits = hits_of(read_in_debt_at_first, videos / "h264.mp4", [5, 5, 5])
    assert hits[:2] == [0, 0] and hits[2] >= 35


@pytest.mark.parametrize("read", [with_torchcodec, with_opencv])
@pytest.mark.parametrize("seconds", [0, 1])
def test_a_block_waits_until_its_time_is_saved_up(videos, read, seconds, monkeypatch):
    monkeypatch.setattr(allowance, "seconds_left", lambda: seconds)
    assert hits_of(read, videos / "h264.mp4", [0, 50, 40, 45])[-1] == 35 * seconds


@each_library
@pytest.mark.parametrize("name", ["h264.mp4", "open_gop.mp4"])
def test_time_may_run_out_at_any_moment(videos, read, name, monkeypatch):
    clock = random.Random(0)
    monkeypatch.setattr(allowance, "seconds_left", lambda: clock.choices([1, -9], [40, 1])[0])
    tally = same_as_in_torch(lambda rng: read(str(videos / name), rng.randrange(55)), 6)
    assert tally[Event.CACHE_HIT] or tally.reasons


def test_savings_end_with_the_epoch_and_debts_do_not(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(allowance, "perf_counter", lambda: now[0])
    (cache := Cache()).open()
    with standing_in([], Resources(cache=cache), fuses=False):
        allowance.add(2)
        now[0] += 0.5
        assert seconds_left() == 2 + 0.5 * limits.SPARE_SHARE
        cache.end_epoch()
        assert seconds_left() == 0
        with allowance.spending(), allowance.spending():
            now[0] += 3
        cache.end_epoch()
        assert seconds_left() == -3


@each_library
@pytest.mark.parametrize("seconds", [-0.001, 9])
def test_explain_tells_of_clips_that_wait_for_time(videos, read, seconds, monkeypatch):
    monkeypatch.setattr(allowance, "seconds_left", lambda: seconds)
    loader = stoker.DataLoader(Calls(lambda _: bool(read(str(videos / "h264.mp4"), 5)), 1))
    list(loader), list(loader)
    assert ran(loader)[Event.CLIP_PUT_OFF] == (2 if seconds < 0 else 0)
    assert ("only in spare time" in loader.explain()) == (seconds < 0)


def test_verify_does_not_take_a_filling_cache_for_all_later_epochs(videos, monkeypatch):
    monkeypatch.setattr(allowance, "seconds_left", lambda: -0.001)
    monkeypatch.setattr(timing, "TIMED_SECONDS", 0.05)
    clips = Calls(lambda _: bool(with_opencv(str(videos / "h264.mp4"), 5)), 1)
    summary = " ".join(stoker.verify(clips).summary().split())
    assert "while its cache of video frames fills" in summary
