"""cv2.VideoCapture gives OpenCV's frames and positions, hit or miss."""

import gc

import cv2
import psutil
import pytest
from same_batches import ran
from toy_data import Calls
from video_scripts import SOUND, UNSOUND, digest, same_as_in_torch

import stoker
from stoker.adapters.cv2.playback import Playback
from stoker.fallback import Event

NUMBER, TIME = cv2.CAP_PROP_POS_FRAMES, cv2.CAP_PROP_POS_MSEC


@pytest.fixture(autouse=True)
def one_thread(monkeypatch):
    """With more, FFmpeg hides damage in another way each time."""
    monkeypatch.setenv("OPENCV_FFMPEG_THREADS", "1")


@pytest.fixture
def decoded(monkeypatch):
    """Grows by one for each frame that is really decoded."""
    calls, decode = [], Playback._decode
    monkeypatch.setattr(Playback, "_decode", lambda *a, **k: calls.append(1) or decode(*a, **k))
    return calls


def read(capture):
    is_read, image = capture.read()
    return is_read, digest(image), capture.get(NUMBER), capture.get(TIME)


def wander(capture, rng):
    seen = [capture.isOpened(), capture.get(cv2.CAP_PROP_FRAME_COUNT), capture.get(NUMBER)]
    for _ in range(rng.randint(1, 3)):
        if (kind := rng.random()) < 0.8:
            target = (NUMBER, rng.randrange(95)) if kind < 0.6 else (TIME, rng.uniform(0, 3000))
            seen += capture.set(*target), rng.random() < 0.3 and capture.get(NUMBER)
        stride = rng.choice([1, 1, 3])
        for number in range(rng.choice([1, 10, 40])):
            seen.append(capture.grab() if number % stride else read(capture))
        if rng.random() < 0.3 and capture.grab():
            seen += digest(capture.retrieve()[1]), capture.get(cv2.CAP_PROP_FRAME_TYPE)
    return seen


@pytest.mark.parametrize("name", SOUND + UNSOUND)
def test_any_calls_give_what_opencv_gives(videos, name):
    def script(rng):
        capture = cv2.VideoCapture(str(videos / name))
        seen = wander(capture, rng)
        return seen, capture.release(), capture.isOpened(), capture.read()

    assert same_as_in_torch(script)[Event.CACHE_HIT] > 20


@pytest.mark.parametrize("name", SOUND)
def test_clips_from_new_starts_are_not_decoded(videos, name, decoded):
    starts = [0, 40, 20, 60, *range(1, 70, 7)]

    def clip(index):
        capture, before = cv2.VideoCapture(str(videos / name)), len(decoded)
        capture.set(NUMBER, starts[index])
        assert all(capture.read()[0] for _ in range(20))
        return len(decoded) - before

    costs = [int(cost) for cost in stoker.DataLoader(Calls(clip, len(starts)))]
    # Where key frames are close, a new start still takes one seek.
    assert max(costs[4:]) <= 1 and (name == "vp9.webm" or sum(costs[4:]) <= 2), costs


def test_a_capture_that_outlives_the_fetch_goes_on_from_its_place(videos):
    path, kept = str(videos / "h264.mp4"), []

    def start(index):
        kept.append(capture := cv2.VideoCapture(path))
        assert isinstance(capture, cv2.VideoCapture)
        capture.set(NUMBER, 30)
        return [read(capture) for _ in range(5)][-1][2]

    list(loader := stoker.DataLoader(Calls(start, 3)))
    assert ran(loader)[Event.CACHE_HIT] == 10 and type(cv2.VideoCapture) is type
    start(0)
    assert isinstance(kept[2], cv2.VideoCapture) and read(kept[2]) == read(kept[3])


def test_other_calls_go_to_a_real_capture(videos):
    def script(rng):
        capture = cv2.VideoCapture(str(videos / "h264.mp4"))
        seen = [read(capture) for _ in range(rng.randrange(9))]
        seen += capture.getBackendName(), read(capture), capture.open(str(videos / "vp9.webm"))
        return seen, read(capture)

    assert same_as_in_torch(script, 4)[Event.CACHE_HIT]


def test_a_file_that_is_deleted_while_it_is_open(videos):
    def script(index):
        capture = cv2.VideoCapture(str(path := videos / "deleted.mp4"))
        if index == 1:
            path.unlink()
        return [capture.read()[0] for _ in range(3 + index * 5)][-1]

    assert list(map(bool, stoker.DataLoader(Calls(script, 3)))) == [True, True, False]


@pytest.mark.parametrize("source", ["stream.ts", "absent.mp4", "frame%03d.png", "file:h264.mp4"])
def test_other_sources_are_left_to_opencv(videos, source, monkeypatch):
    monkeypatch.chdir(videos)

    def script(rng):
        capture = cv2.VideoCapture(source)
        return type(capture).__module__, read(capture)

    tally = same_as_in_torch(script, 2)
    assert tally.reasons and not tally[Event.CACHE_HIT]


def test_a_cache_that_is_too_small(videos):
    def script(rng):
        return wander(cv2.VideoCapture(str(videos / rng.choice(SOUND[:3]))), rng)

    assert same_as_in_torch(script, cache="1MB")[Event.CACHE_HIT]


def test_an_open_capture_holds_one_descriptor(videos):
    kept = []

    def script(index):
        before = psutil.Process().num_fds()
        kept.append(capture := cv2.VideoCapture(str(videos / "h264.mp4")))
        assert all(capture.read()[0] for _ in range(1 + index))
        return psutil.Process().num_fds() - before

    gc.collect()
    assert max(list(stoker.DataLoader(Calls(script, 3)))[1:]) == 1
