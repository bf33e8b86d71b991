"""PyAV's containers give the same frames, hit or miss."""

from itertools import islice

import av
import pytest
from same_batches import ran
from toy_data import Calls
from video_scripts import SOUND, UNSOUND, digest, same_as_in_torch

import stoker
from stoker.adapters.av.playback import Playback
from stoker.fallback import Event

FACTS = """pts dts time time_base duration key_frame pict_type is_corrupt rotation width height
colorspace color_range best_effort_timestamp"""


def seen(frame, rng):
    how = rng.choice([{}, {"format": "rgb24"}, {"format": "bgr24", "width": 48, "height": 40}])
    facts = [getattr(frame, name, None) for name in FACTS.split()]
    return type(frame), facts, len(frame.side_data), digest(frame.to_ndarray(**how))


def wander(container, rng):
    stream, found = container.streams.video[0], []
    stream.thread_count = 1
    for _ in range(rng.randint(1, 3)):
        if rng.random() < 0.7:
            container.seek(int(rng.uniform(0, 3) / stream.time_base), stream=stream)
        try:
            for frame in islice(container.decode(stream), 0, rng.choice([1, 20, 99]), 3):
                found.append(seen(frame, rng))
        except av.FFmpegError as error:
            found.append(repr(error))
    return found


@pytest.mark.parametrize("name", SOUND + UNSOUND)
def test_any_calls_give_what_pyav_gives(videos, name):
    def script(rng):
        with av.open(videos / name) as container:
            assert isinstance(container, av.container.InputContainer)
            return wander(container, rng)

    tally = same_as_in_torch(script)
    assert tally[Event.CACHE_HIT] > 20 or (name in UNSOUND and tally.reasons), tally


def test_clips_from_new_starts_are_not_decoded(videos, monkeypatch):
    calls, decode = [], Playback._decode
    monkeypatch.setattr(Playback, "_decode", lambda *a: calls.append(1) or decode(*a))

    def clip(index):
        before, frames = len(calls), av.open(videos / "h264.mp4").decode(video=0)
        assert len(list(islice(frames, 40 + 10 * index))) == min(40 + 10 * index, 90)
        return len(calls) - before

    assert sum(list(stoker.DataLoader(Calls(clip, 7)))[2:]) == 0


@pytest.mark.parametrize("then", ["demux", "key frames", "seek", "close"])
def test_the_real_container_takes_over_from_the_same_place(videos, then):
    def script(rng):
        container = av.open(str(videos / "h264.mp4"), "r")
        frames = container.decode(video=0)
        found = [seen(frame, rng) for frame in islice(frames, 10)]
        if then == "demux":
            found.append(next(container.demux(video=0)).pts)
        elif then == "key frames":
            container.streams.video[0].codec_context.skip_frame = "NONKEY"
        elif then == "seek":
            container.seek(2_000_000)
        else:
            container.close()
            with pytest.raises(Exception) as raised:
                next(frames)
            return found, repr(raised.value)
        return found, [seen(frame, rng) for frame in islice(frames, 5)]

    assert same_as_in_torch(script, 2)[Event.CACHE_HIT]


def test_frames_go_on_after_the_fetch(videos):
    kept = []

    def script(index):
        kept.append(av.open(videos / "h264.mp4").decode(video=0))
        return len(list(islice(kept[-1], 30)))

    list(loader := stoker.DataLoader(Calls(script, 3)))
    script(0)
    ours, theirs = ([digest(frame.to_ndarray()) for frame in each] for each in kept[2:])
    assert ran(loader)[Event.CACHE_HIT] == 58 and ours == theirs


def test_an_old_version_is_left_alone(videos, monkeypatch):
    monkeypatch.setattr(av, "__version__", "12.3.0")
    assert not same_as_in_torch(lambda _: type(av.open(videos / "h264.mp4")), 1)[Event.CACHE_HIT]


@pytest.mark.parametrize("first", [{}, {"format": "rgb24"}], ids=["checked", "converted"])
def test_forked_workers_convert_frames_after_the_training_process_has(videos, first):
    def frames(**how):
        def frame(_):
            with av.open(videos / "h264.mp4") as container:
                return next(container.decode(video=0)).to_ndarray(**how)

        return Calls(frame, 2)

    list(stoker.DataLoader(frames(**first)))
    options = {"num_workers": 1, "multiprocessing_context": "fork", "timeout": 10}
    got = list(map(digest, stoker.DataLoader(frames(format="rgb24"), None, **options)))
    assert got == [digest(frames(format="rgb24")[0])] * 2


@pytest.mark.parametrize("decodes_anew", [False, True])
@pytest.mark.parametrize("setting", ["skip_frame", "discard"])
def test_a_setting_that_changes_after_hits_counts_from_then_on(videos, setting, decodes_anew):
    def script(rng):
        with av.open(videos / "h264.mp4") as container:
            stream = container.streams.video[0]
            frames = container.decode(stream)
            found = [frame.pts for frame in islice(frames, 30)]
            if setting == "skip_frame":
                stream.codec_context.skip_frame = "NONKEY"
            elif hasattr(stream, "discard"):
                stream.discard = type(stream.discard).nonkey
            return found, [f.pts for f in (container.decode(stream) if decodes_anew else frames)]

    assert same_as_in_torch(script, 2)[Event.CACHE_HIT] > 20


def test_code_that_flushes_a_codec_is_not_cached(videos):
    def script(rng):
        with av.open(videos / "h264.mp4") as container:
            frames = container.decode(video=0)
            found = [frame.pts for frame in islice(frames, 30)]
            container.streams.video[0].codec_context.flush_buffers()
            return found, [frame.pts for frame in frames]

    reasons = same_as_in_torch(script, 2).reasons
    assert "PyAV's frames are not cached if code calls flush_buffers" in reasons
