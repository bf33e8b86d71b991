"""decord's readers give the same frames, hit or miss."""

from contextlib import nullcontext

import pytest
from toy_data import Calls
from video_scripts import SOUND, digest, same_as_in_torch

import stoker
from stoker.fallback import Event

decord = pytest.importorskip("decord")


def any_call(reader, rng):
    start, kind = rng.randrange(len(reader)), rng.random()
    if kind < 0.1:
        return reader.seek(0)
    with decord.bridge.use_torch() if rng.random() < 0.3 else nullcontext():
        if kind < 0.15:
            found = reader.next() if reader.get_batch([start // 2]) is not None else None
        elif kind < 0.3:
            found = reader[rng.choice([start, -start])]
        elif kind < 0.4:
            found = reader.get_batch([start, start // 2, start])
        else:
            found = reader[start : start + 40 : rng.choice([1, 3, 8])]
    return type(found), digest(found.asnumpy() if hasattr(found, "asnumpy") else found)


# decord's own frames from reordered.avi differ from run to run.
@pytest.mark.parametrize("name", [*SOUND, "open_gop.mp4", "variable.mp4", "concealed.mp4"])
def test_any_calls_give_what_decord_gives(videos, name):
    def script(rng):
        size = rng.choice([{}, {}, {"width": 50, "height": 32}])
        reader = decord.VideoReader(str(videos / name), decord.cpu(0), num_threads=1, **size)
        return [any_call(reader, rng) for _ in range(rng.choice([1, 5]))]

    tally = same_as_in_torch(script)
    has_wrong_keys = "a video in which decord's seeks miss is not cached" in tally.reasons
    assert has_wrong_keys == (name in ("open_gop.mp4", "concealed.mp4"))
    assert has_wrong_keys or tally[Event.CACHE_HIT] > 20


def test_a_reader_that_outlives_the_fetch_goes_on_from_its_place(videos):
    kept = []

    def script(index):
        kept.append(decord.VideoReader(str(videos / "h264.mp4")))
        return kept[-1].get_batch([10, 30]).asnumpy()

    list(stoker.DataLoader(Calls(script, 3)))
    script(0)
    assert digest(kept[2].next().asnumpy()) == digest(kept[3].next().asnumpy())
    assert type(kept[2]) is decord.VideoReader
