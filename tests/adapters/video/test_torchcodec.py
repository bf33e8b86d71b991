"""torchcodec's decoders give the same frames, samples and images, hit or miss."""

import shutil
from itertools import cycle

import numpy as np
import pytest
import torch
from same_batches import assert_same, ran
from torchcodec import decoders, samplers, transforms
from torchcodec.decoders import AudioDecoder, VideoDecoder
from toy_data import Calls
from video_scripts import SOUND, UNSOUND, digest, same_as_in_torch

import stoker
from stoker.adapters.torchcodec.reader import Reader
from stoker.fallback import Event


def seen(result):
    if torch.is_tensor(result):
        return digest(result)
    data, *times = vars(result).values()
    strides = data.stride() if data.ndim == 4 else None
    return type(result), digest(data), strides, [(type(t), digest(t)) for t in times]


def any_call(decoder, rng):
    start, step = rng.randrange(92), rng.choice([1, 1, 4])
    seconds = rng.choice([rng.uniform(0, 3), rng.randrange(90) / 30])
    call = rng.choice(
        [
            lambda: decoder[start],
            lambda: decoder[start : start + 16 : step],
            lambda: decoder.get_frame_at(-start),
            lambda: decoder.get_frames_at([start, max(start - 7, 0), start]),
            lambda: decoder.get_frames_at(indices=torch.arange(start // 2, start, 5)),
            lambda: decoder.get_frames_in_range(start, start + 20, step),
            lambda: decoder.get_frame_played_at(seconds),
            lambda: decoder.get_frames_played_at([seconds, seconds / 2, seconds + 0.04]),
            lambda: decoder.get_frames_played_in_range(seconds, seconds + 0.4),
        ]
    )
    try:
        return seen(call())
    except (IndexError, RuntimeError, ValueError) as error:
        return repr(error)


@pytest.mark.parametrize("mode", ["exact", "approximate"])
@pytest.mark.parametrize("name", SOUND + UNSOUND)
def test_any_calls_give_what_torchcodec_gives(videos, name, mode):
    def script(rng):
        decoder = VideoDecoder(videos / name, seek_mode=mode)
        return [any_call(decoder, rng) for _ in range(rng.choice([1, 6]))]

    tally = same_as_in_torch(script)
    assert tally[Event.CACHE_HIT] > 20 or (name in UNSOUND and tally.reasons), tally
    if name == "concealed.mp4":
        assert "a video that is damaged, or seeks badly, is not cached" in tally.reasons


@pytest.mark.parametrize("mode", ["exact", "approximate"])
@pytest.mark.parametrize("step", [(39, 48), (46, 55), (47, 70)])
def test_a_damaged_key_frame_is_found_whichever_step_passes_it_first(videos, mode, step):
    calls = cycle([step, range(45, 56), [50]])

    def script(rng):
        decoder = VideoDecoder(videos / "concealed.mp4", seek_mode=mode)
        return seen(decoder.get_frames_at(list(next(calls))))

    reasons = same_as_in_torch(script, 3).reasons
    assert "a video that is damaged, or seeks badly, is not cached" in reasons


@pytest.mark.parametrize(
    "options",
    [
        {"dimension_order": "NHWC"},
        {"output_dtype": torch.float32},
        {"transforms": [transforms.Resize((20, 30))]},
        {"num_ffmpeg_threads": 2},
    ],
    ids=lambda options: next(iter(options)),
)
def test_options_are_a_part_of_the_key(videos, options):
    def script(rng):
        decoder = VideoDecoder(str(videos / "h264.mp4"), **rng.choice([{}, options]))
        return seen(decoder.get_frames_in_range(20, 30)), seen(decoder[22])

    assert same_as_in_torch(script, 4)[Event.CACHE_HIT] >= 60


def test_a_random_crop_by_the_decoder_is_not_cached(videos):
    def script(rng):
        torch.manual_seed(rng.randrange(99))
        steps = [transforms.RandomCrop((20, 30))]
        return seen(VideoDecoder(videos / "h264.mp4", transforms=steps)[3])

    assert "a VideoDecoder with RandomCrop is not cached" in same_as_in_torch(script, 2).reasons


def test_clips_from_new_starts_are_not_decoded(videos, monkeypatch):
    calls, decoded = [], Reader.decoded
    monkeypatch.setattr(Reader, "decoded", lambda *a: calls.append(1) or decoded(*a))

    def script(rng):
        torch.manual_seed(rng.randrange(999))
        decoder = VideoDecoder((videos / "h264.mp4").read_bytes())
        options = {"num_frames_per_clip": 8, "num_indices_between_frames": 4}
        return seen(samplers.clips_at_random_indices(decoder, **options))

    same_as_in_torch(script, 10)
    assert len(calls) <= 3


def test_workers_share_frames(videos):
    dataset = Calls(lambda i: VideoDecoder(videos / "vp9.webm")[i] / 255, 8)
    loader = stoker.DataLoader(dataset, 2, num_workers=2)
    wanted = list(torch.utils.data.DataLoader(dataset, 2))
    assert_same([list(loader), list(loader)], [wanted, wanted])
    assert ran(loader)[Event.CACHE_HIT] == 8


def test_a_decoder_that_is_kept_notices_a_rewritten_file(videos):
    kept, path = {}, videos / "replaced.mp4"

    def script(index):
        if index == 3:
            shutil.copy(videos / "h264.mp4", path)
        decoder = kept[0] = kept.get(0) or VideoDecoder(path, seek_mode="approximate")
        return decoder[5]

    frames = list(loader := stoker.DataLoader(Calls(script, 5)))
    assert ran(loader)[Event.CACHE_HIT] == 2 and torch.equal(kept[0][5], frames[2][0])


@pytest.mark.parametrize("name", ["noise.mp3", "noise.flac"])
def test_audio(videos, name):
    def script(rng):
        source = rng.choice([videos / name, (videos / name).read_bytes()])
        decoder = AudioDecoder(source, sample_rate=rng.choice([None, 16_000]))
        ranges = rng.choices([(), (), (0, 0), (1.0, 2.0)], k=rng.choice([1, 1, 2, 6]))
        samples = [decoder.get_samples_played_in_range(*each) for each in ranges]
        return list(map(seen, [*samples, decoder.get_all_samples()]))

    assert same_as_in_torch(script)[Event.CACHE_HIT] > 5


def test_an_audio_decoder_that_outlives_the_fetch_catches_up(videos):
    kept = []

    def script(index):
        kept.append(AudioDecoder(videos / "noise.mp3", sample_rate=16_000))
        return kept[-1].get_all_samples().data

    list(loader := stoker.DataLoader(Calls(script, 2)))
    script(0)
    assert ran(loader)[Event.CACHE_HIT] == 1
    assert seen(kept[1].get_all_samples()) == seen(kept[2].get_all_samples())


def test_images(videos):
    def script(rng):
        source = rng.choice(
            [path := videos / "a.png", torch.from_numpy(np.fromfile(path, np.uint8))]
        )
        decode = rng.choice([decoders.decode_image, decoders.decode_png])
        image = decode(source, mode=rng.choice(["RGB", decoders.ImageReadMode.GRAY]))
        return digest(image), image.stride()

    assert same_as_in_torch(script)[Event.CACHE_HIT] >= 16
