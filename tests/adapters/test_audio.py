"""Computations on sound and arrays: cached while that pays, and the library's to the last bit."""

import io
import random
import sys
import warnings

import librosa
import numpy as np
import pytest
import scipy.io.wavfile
import scipy.ndimage
import scipy.signal
import soundfile
import torch
import torchaudio
from librosa.feature import mfcc as cepstrum
from same_batches import assert_as_in_torch, assert_same, ran
from torch.utils import data
from torchaudio import transforms as T
from torchaudio.compliance import kaldi
from toy_data import Calls

import stoker
from stoker.adapters import PureCall, adapter_for
from stoker.fallback import Event
from stoker.loader.swap import engine_of
from stoker.patching.pure_calls import fingerprint, ledger

RATE, COUNT = 8000, 3
MEL = torch.nn.Sequential(T.MelSpectrogram(RATE, n_mels=20), T.AmplitudeToDB(), T.TimeMasking(4))


def clip(index):
    return np.random.default_rng(index).uniform(-0.5, 0.5, RATE + 100 * index).astype(np.float32)


def tensor(index):
    return torch.from_numpy(clip(index))[None]


def wav(index):
    soundfile.write(file := io.BytesIO(), clip(index), RATE, format="WAV")
    file.seek(0)
    return file


CALLS = {
    "melspectrogram": lambda i: librosa.feature.melspectrogram(y=clip(i), sr=RATE, n_mels=9),
    "by another name": lambda i: cepstrum(y=clip(i), sr=RATE, n_mels=20),
    "stft": lambda i: librosa.stft(clip(i), n_fft=256),
    "resample": lambda i: librosa.resample(clip(i), orig_sr=RATE, target_sr=3000),
    "Resample": lambda i: T.Resample(RATE, 3000)(tensor(i)),
    "MFCC": lambda i: T.MFCC(RATE, 9, melkwargs={"n_mels": 20})(tensor(i)),
    "Sequential": lambda i: MEL(tensor(i)),
    "functional": lambda i: torchaudio.functional.resample(tensor(i), RATE, 3000),
    "fbank": lambda i: kaldi.fbank(tensor(i), sample_frequency=RATE),
    "resample_poly": lambda i: scipy.signal.resample_poly(clip(i), 3, 8),
    "filtfilt": lambda i: scipy.signal.filtfilt([1, 2], [1], clip(i)),
    "sosfiltfilt": lambda i: scipy.signal.sosfiltfilt([[1, 2, 1, 1, 0, 0]], [clip(i)] * 2),
    "zoom": lambda i: scipy.ndimage.zoom(clip(i)[:900].reshape(30, 30), 1.5),
    "soundfile": lambda i: soundfile.read(wav(i))[0],
    "wavfile": lambda i: scipy.io.wavfile.read(wav(i))[1].copy(),
}


@pytest.fixture
def all_is_costly(monkeypatch):
    """So that no test depends on how long a call takes."""
    monkeypatch.setattr(ledger, "HIT_SECONDS", -1.0)


def epochs(sample, count=2, length=COUNT):
    loader = stoker.DataLoader(Calls(sample, length), 4, collate_fn=list)
    return loader, [list(loader) for _ in range(count)]


@pytest.mark.parametrize("name", CALLS)
def test_a_hit_is_a_fresh_copy_of_the_librarys_result(name, all_is_costly):
    call, loaders = CALLS[name], []

    def sample(index):
        made = call(index)
        made += 1
        return fingerprint(made)  # With its type and strides.

    def run(kind):
        loaders.append(kind(Calls(sample, COUNT), COUNT, collate_fn=list))
        return [list(loaders[-1]) for _ in range(3)]

    assert_as_in_torch(run)
    assert ran(loaders[-1])[Event.CACHE_HIT] >= 2 * COUNT and not ran(loaders[-1]).reasons


@pytest.mark.parametrize(("subtype", "bytes_each"), [("PCM_16", 2), ("PCM_24", 4), ("FLOAT", 4)])
def test_sound_is_stored_in_16_bits_where_that_is_exact(
    subtype, bytes_each, tmp_path, monkeypatch, all_is_costly
):
    monkeypatch.setattr("stoker.cache.keys.SETTLE_SECONDS", 0)
    stereo = np.resize(clip(0), (40_000, 2))
    stereo[-1] = -1, 0.999
    soundfile.write(path := tmp_path / "a.wav", stereo, RATE, subtype)
    readers = [
        lambda: soundfile.read(path, dtype="float32"),
        lambda: librosa.load(path, sr=None, mono=False),
    ]
    loader, seen = epochs(lambda i: fingerprint(readers[i]()), length=2)
    assert seen == [[[fingerprint(read()) for read in readers]]] * 2
    assert ran(loader)[Event.CACHE_HIT] == 2
    assert engine_of(loader).cache.used // (2 * stereo.size) == bytes_each


def test_edits_of_a_setting_and_of_an_earlier_result_show(all_is_costly):
    def run(kind):
        resample, mel, gain = T.Resample(RATE, 4000), T.MelSpectrogram(4000, n_mels=9), [1]

        def sample(index):
            sound = resample(tensor(index))
            sound.numpy()[0, 7] *= gain[0]
            return mel(sound)

        loader, seen = kind(Calls(sample, COUNT), 4, collate_fn=list), []
        for edit in (list, list, lambda: gain.insert(0, 9), mel.mel_scale.fb.data.sqrt_):
            edit()
            seen += loader
        return seen

    assert_as_in_torch(run)


@pytest.mark.parametrize(
    "sample",
    [
        lambda i: kaldi.fbank(tensor(i), 0.42, -1, 1.0),
        lambda i: scipy.ndimage.zoom(clip(i), 1, out := np.empty_like(clip(i))) is out,
        lambda i: T.Resample(RATE, RATE)(sound := tensor(i)) is sound,
        lambda i: librosa.power_to_db(
            clip(i) ** 2, ref=lambda _, **__: np.array([random.random()])
        ),
    ],
    ids=["dither", "an output", "its input", "the user's function"],
)
def test_a_call_that_is_not_pure_runs_each_time(sample, all_is_costly):
    dataset = Calls(sample, COUNT)
    assert_as_in_torch(lambda kind: [list(kind(dataset, 4, collate_fn=list)) for _ in range(2)])


@pytest.mark.parametrize("workers", [0, 2])
def test_only_the_line_whose_inputs_come_back_goes_on_being_stored(workers, all_is_costly):
    def sample(index):
        whole = scipy.signal.lfilter([1, 2], [1], clip(index)[:99])
        return scipy.signal.lfilter([1, 2], [1], whole * random.random())

    loader, entries = stoker.DataLoader(Calls(sample, 64), 8, num_workers=workers), []
    for _ in range(4):
        list(loader)
        entries.append(engine_of(loader).cache.entries)
    assert entries[0] >= 128 and entries[3] - entries[2] <= 4
    assert ran(loader)[Event.CACHE_HIT] == 3 * 64
    assert (
        "scipy.signal.lfilter is not cached, as its inputs don't come back" in ran(loader).reasons
    )


def test_inputs_that_start_to_come_back_are_cached_again(all_is_costly):
    varies = [True]
    loader, _ = epochs(
        lambda i: scipy.signal.lfilter([1], [1], [i / 2, varies[0] and random.random()]), 3, 128
    )
    varies[0] = False
    for _ in range(4):
        ran(loader).clear()
        list(loader)
    assert ran(loader)[Event.CACHE_HIT] == 128


def test_a_changed_setting_costs_one_epoch(all_is_costly):
    taps = [1.0]
    loader, _ = epochs(lambda i: scipy.signal.lfilter(taps, [1], [i / 2]), 2, 64)
    taps.append(2.0)
    list(loader), list(loader)
    assert ran(loader)[Event.CACHE_HIT] == 2 * 64


def test_a_call_that_is_quicker_than_its_look_up_is_left_alone(monkeypatch):
    monkeypatch.setattr(ledger, "HIT_SECONDS", 9.0)
    loader, seen = epochs(lambda i: scipy.signal.lfilter([1], [1], [i / 2]), length=20)
    assert_same(*seen)
    assert not engine_of(loader).cache.entries


def test_a_second_run_finds_a_computation_on_the_disk(tmp_path, all_is_costly):
    dataset = Calls(CALLS["fbank"], COUNT)
    for _ in range(2):
        stoker.cache.job.leave()
        loader = stoker.DataLoader(dataset, 4, collate_fn=list, cache_dir=tmp_path)
        assert_same(list(loader), list(data.DataLoader(dataset, 4, collate_fn=list)))
    assert ran(loader)[Event.DISK_HIT] == COUNT


def test_a_warning_that_is_made_an_error_is_raised_each_time(all_is_costly):
    def sample(index):
        truncated, raised = wav(index).read(2044), []
        for action in ("error", "ignore"):
            with warnings.catch_warnings(action=action):
                try:
                    scipy.io.wavfile.read(io.BytesIO(truncated))
                except scipy.io.wavfile.WavFileWarning:
                    raised.append(action)
        return raised

    loader, batches = epochs(sample)
    assert batches == [[[["error"]] * COUNT]] * 2
    assert ran(loader)[Event.CACHE_HIT] == COUNT


def test_a_module_whose_import_draws_is_left_for_the_program_to_import(
    tmp_path, monkeypatch, all_is_costly
):
    (package := tmp_path / "lazy_sound").mkdir()
    (package / "__init__.py").write_text(
        "import importlib\ndef __getattr__(name):\n"
        "    if name != 'effects': raise AttributeError(name)\n"
        "    return importlib.import_module('lazy_sound.effects')"
    )
    (package / "effects.py").write_text(
        "import random\nrandom.random()\ndef shift(x): return x + 1"
    )
    monkeypatch.syspath_prepend(tmp_path)
    call = PureCall("lazy_sound.effects.shift", "data", drawing_import="lazy_sound.effects")
    monkeypatch.setattr(adapter_for("librosa"), "pure_calls", (call,))

    def sample(index):
        import lazy_sound

        return random.random(), lazy_sound.effects.shift(0)

    def run(kind):
        for name in ("lazy_sound", "lazy_sound.effects"):
            sys.modules.pop(name, None)
        __import__("lazy_sound")
        loaders.append(kind(Calls(sample, COUNT)))
        return list(loaders[-1])

    loaders = []
    assert_as_in_torch(run)
    assert ran(loaders[-1])[Event.CACHE_HIT] == 1
    assert sys.modules["lazy_sound.effects"].shift.__code__.co_name == "shift"
