import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile
from PIL import Image

import stoker


def record(path, seed, rate=16_000, **more):
    """Half of it is padding, as in ESC-50."""
    path.parent.mkdir(parents=True, exist_ok=True)
    noise = np.random.default_rng(seed).integers(-9000, 9000, 16_000, dtype=np.int16)
    soundfile.write(path, np.r_[noise, np.zeros(8000, np.int16)], rate, **more)
    return path


def named(result):
    return {
        (f.kind, f.severity): sorted(Path(path).name for group in f.samples for path in group)
        for f in result.findings
    }


@pytest.fixture
def speech(tmp_path):
    for number, split in enumerate(["train-clean-100"] * 4 + ["dev-clean"] * 2):
        folder = tmp_path / "LibriSpeech" / split / str(number) / "1"
        record(folder / f"{number}.flac", number)
        (folder / f"{number}.trans.txt").write_text("HELLO")
    Image.new("RGB", (8, 8)).save(tmp_path / "cover.gif")
    return tmp_path


def test_a_sound_set_says_what_was_looked_at(speech):
    for number in range(10, 16):
        record(
            speech / f"LibriSpeech/dev-clean/5/1/{number}.{('wav', 'ogg', 'mp3')[number % 3]}",
            number,
        )
    result = stoker.check(speech)
    assert result.summary().startswith("Found nothing wrong in 12 recordings.")
    assert result.findings == [] and result.checks[0].startswith("Recordings: ")
    assert [line[:11] for line in result.unexamined] == ["6 .txt file", "1 .gif file"]
    assert stoker.check(speech, sample=3).counts == {"recording": 3}


def test_bad_recordings(speech):
    folder = speech / "LibriSpeech/dev-clean/5/1"
    cut = [f"cut.{suffix}" for suffix in ("aiff", "flac", "mp3", "ogg", "wav")]
    for name in cut:
        whole = record(folder / name, 7).read_bytes()
        (folder / name).write_bytes(whole[: len(whole) * 3 // 4])
    (folder / "empty.wav").touch()
    (folder / "page.wav").write_text("<html>404</html>")
    soundfile.write(folder / "header.wav", [], 16_000)
    for name in ("quiet.wav", "quiet2.wav"):
        soundfile.write(folder / name, np.zeros(900), 16_000)
    record(folder / "fast.wav", 8, 44_100)
    soundfile.write(folder / "nan.wav", [0.5, np.nan], 16_000, "FLOAT")
    # As ffmpeg writes to a pipe.
    piped = bytearray(record(folder / "piped.wav", 9).read_bytes())
    piped[4:8] = piped[40:44] = b"\xff" * 4
    (folder / "piped.wav").write_bytes(piped)
    result = stoker.check(speech)
    assert named(result)["unreadable", "error"] == [*cut, "empty.wav", "header.wav", "page.wav"]
    others = [[Path(group[0]).name for group in f.samples] for f in result.findings[1:]]
    assert sorted(others) == [["fast.wav"], ["nan.wav"], ["quiet.wav", "quiet2.wav"]]


def test_copies_in_another_format_and_class(tmp_path):
    for number, folder in enumerate(["train/dog", "train/train", "test/dog", "test/train"]):
        record(tmp_path / folder / f"{number}.wav", number)
    record(tmp_path / "test/dog/again.flac", 0)
    shutil.copy(tmp_path / "train/train/1.wav", tmp_path / "train/dog/twin.wav")
    assert named(stoker.check(tmp_path)) == {
        ("leakage", "error"): ["0.wav", "again.flac"],
        ("label-conflict", "error"): ["1.wav", "twin.wav"],
        ("duplicate", "warning"): ["1.wav", "twin.wav"],
    }


@pytest.mark.parametrize(
    ("suffix", "line"),
    [
        (".tsv", "9f3\t{}\tHello, you"),
        ("_list.txt", "clips/{} 3"),
        ("_manifest.json", '{{"audio_filepath": "\\/data\\/clips\\/{}", "text": "a"}}'),
    ],
)
def test_lists_name_the_splits(tmp_path, suffix, line):
    for number in range(8):
        record(tmp_path / f"clips/{number}.wav", number % 7)
    lists = {"train": range(5), "dev": range(4, 9), "validated": range(8)}
    for name, numbers in lists.items():
        text = "\n".join(line.format(f"{number}.wav") for number in numbers)
        (tmp_path / f"{name}{suffix}").write_text(text)
    assert named(stoker.check(tmp_path)) == {
        ("leakage", "error"): ["0.wav", "4.wav", "4.wav", "7.wav"],
        ("unreadable", "error"): ["8.wav"],
    }
    shutil.copy(tmp_path / f"dev{suffix}", tmp_path / f"fold2_train{suffix}")
    assert list(named(stoker.check(tmp_path))) == [("duplicate", "warning")]


def test_the_first_line_names_the_files_that_were_passed_over(tmp_path):
    Image.new("RGB", (8, 8)).save(tmp_path / "cover.jpg")
    for number in range(3):
        (tmp_path / f"{number}.m4a").touch()
    first = "Found nothing wrong in 1 image, but did not look at 3 .m4a files."
    assert stoker.check(tmp_path).summary().startswith(first)


def test_the_decoder_prints_nothing(tmp_path, capfd):
    (tmp_path / "page.mp3").write_text("<html>404</html>")
    (finding,) = stoker.check(tmp_path).findings
    assert finding.evidence.endswith("not audio that libsndfile reads.")
    assert capfd.readouterr().err == ""
