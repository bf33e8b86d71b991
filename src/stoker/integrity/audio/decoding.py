"""Decodes one recording to its end, and sums it up. It runs in a child."""

import hashlib
import io
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from stoker.errors import require
from stoker.integrity.files.items import ImageItem

#: What libsndfile reads.
SUFFIXES = (".wav", ".wave", ".flac", ".ogg", ".oga", ".opus", ".mp3", ".aif", ".aiff", ".au")
BLOCK_FRAMES = 2**16
#: A recording may be this share shorter than its header says: MP3's headers count padding.
LENGTH_SLACK = 0.05
#: libsndfile reads a file that is cut short without an error, but notes it in its log.
_SHORT_CHUNK = re.compile(
    r"^\s*(?:data|SSND|Data Size)\s*: (\d+) \(should be (\d+)\)", re.MULTILINE
)
_NO_END = re.compile(r"lacks an end-of-stream|ended unexpectedly", re.IGNORECASE)
#: A writer to a pipe can't know the length, and states one near 2 or 4 GB.
_UNKNOWN_BYTES, _UNKNOWN_FRAMES = 0x7F000000, 2**62


class AudioSummary(NamedTuple):
    #: Why it can't be used.
    damage: str | None = None
    #: Of its samples at 16 bits, so that it is equal for a WAV and its FLAC.
    digest: bytes = b""
    rate: int = 0
    channels: int = 0
    #: From its lowest sample to its highest. Not finite if a sample isn't.
    span: float = 0.0


def summarise(arrays: Sequence[Any], item: ImageItem) -> AudioSummary:
    soundfile = require("soundfile", "audio")
    held: Any = item.name if item.array < 0 else arrays[item.array][item.row]
    try:
        with io.BytesIO(held) if isinstance(held, bytes) else open(held or "", "rb") as file:
            if not (head := file.read(2**20)):
                return AudioSummary("it is empty")
            file.seek(0)
            source = file if isinstance(held, bytes) else os.fsencode(held)
            with _without_stderr(), soundfile.SoundFile(source) as sound:
                return _summary_of(sound, head)
    except FileNotFoundError:
        return AudioSummary("it is missing")
    except OSError as error:
        return AudioSummary(f"it can't be read: {error.strerror}")
    except soundfile.LibsndfileError:
        # libsndfile's own words mislead: for a damaged MP3, it says that there is no such file.
        is_cut = head.startswith((b"fLaC", b"OggS", b"RIFF", b"ID3"))
        reason = "cut short or damaged" if is_cut else "not audio that libsndfile reads"
        return AudioSummary(f"it is {reason}")


@contextmanager
def _without_stderr() -> Iterator[None]:
    """mpg123 prints notes on damaged files, and does not say which."""
    with open(os.dup(2), "wb") as saved, open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(saved.fileno(), 2)


def _summary_of(sound: Any, head: bytes) -> AudioSummary:
    digest, frames, ends = hashlib.sha256(), 0, []
    while len(block := sound.read(BLOCK_FRAMES, "float32")):
        frames += len(block)
        ends += [block.min(), block.max()]
        with np.errstate(all="ignore"):
            digest.update(np.rint(block * 2**15).astype(np.int32).data)
    if not frames:
        return AudioSummary("it has no samples")
    if _is_cut_short(sound, frames, head):
        return AudioSummary("it is cut short")
    span = float(np.max(ends)) - float(np.min(ends))
    return AudioSummary(None, digest.digest()[:16], sound.samplerate, sound.channels, span)


def _is_cut_short(sound: Any, frames: int, head: bytes) -> bool:
    if sound.format == "MP3":  # Without this header, its length is only an estimate.
        is_stated = b"Xing" in head or b"Info\0\0\0" in head
        return is_stated and frames < (1 - LENGTH_SLACK) * sound.frames
    if chunk := _SHORT_CHUNK.search(sound.extra_info):
        # Some writers count the header in.
        return int(chunk[2]) + 64 < int(chunk[1]) < _UNKNOWN_BYTES
    if sound.format == "OGG":
        return bool(_NO_END.search(sound.extra_info)) or sound.frames >= _UNKNOWN_FRAMES
    return frames < sound.frames < _UNKNOWN_FRAMES
