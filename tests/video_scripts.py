"""Runs a script that reads a video, with torch's loader and with stoker's."""

import hashlib
import os
import random
from functools import partial

import numpy as np
from same_batches import ran
from torch.utils import data
from toy_data import Calls

import stoker

SOUND = ["h264.mp4", "one_key.mp4", "h264.mkv", "vp9.webm", "mpeg4.avi"]
#: Those in which seeks may miss, or frames depend on where decoding started.
UNSOUND = [
    "open_gop.mp4",
    "reordered.avi",
    "variable.mp4",
    "truncated.mp4",
    "concealed.mp4",
    "lost.mp4",
]
#: For a longer search, set it to a larger number.
SAMPLES = int(os.environ.get("STOKER_TEST_SAMPLES", "12"))


def digest(pixels):
    if pixels is None:
        return None
    array = np.asarray(pixels)
    return array.shape, str(array.dtype), hashlib.sha1(array.tobytes()).hexdigest()[:8]


def same_as_in_torch(script, samples=SAMPLES, epochs=2, **options):
    """`script(rng)` gives what it has seen. Returns stoker's counts."""
    seen = []
    for kind in (data.DataLoader, partial(stoker.DataLoader, **options)):
        rng = random.Random(0)
        dataset = Calls(lambda _, rng=rng: script(rng), samples)
        loader = kind(dataset, batch_size=None, collate_fn=lambda sample: sample)
        seen.append([sample for _ in range(epochs) for sample in loader])
    for number, (wanted, got) in enumerate(zip(*seen, strict=True)):
        assert got == wanted, number
    return ran(loader)
