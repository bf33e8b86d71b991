"""Runs a program on a lazy image's pixels."""

from contextlib import suppress

import torch

from stoker.decoding import caching
from stoker.decoding.batch import ImageBatch, Released
from stoker.patching.patches import fetch
from stoker.patching.pixels import FilePixels, Pixels
from stoker.transforms.edits import with_edits
from stoker.transforms.operations import Crop, Drawn, Edit, Flip, Resize, SetChannels
from stoker.transforms.program import Form, Program

_CHANNELS = SetChannels, Drawn
_NOTHING = {channels: Program((), Form("pil", channels)) for channels in (1, 3)}


def batch_of(pixels: Pixels, program: Program) -> ImageBatch:
    batch = ImageBatch(1, pixels.shape[2], fetch.resources)
    if type(pixels) is FilePixels:
        caching.fill(batch, pixels, program)
    else:
        batch.set_pixels(0, pixels.data(), pixels.shape)
    return batch


def edited(pixels: Pixels, edits: tuple[Edit, ...]) -> Pixels:
    changes = [edit.channels for edit in edits if isinstance(edit, _CHANNELS)]
    channels = changes[-1] if changes else pixels.shape[2]
    program = with_edits(edits, _NOTHING[channels])
    while True:
        with suppress(Released):
            batch = batch_of(pixels, program)
            batch.draw(program, 1, None)
            return as_pixels(batch.produce(program, lone=True))


def as_pixels(out: torch.Tensor) -> Pixels:
    """What a program for Pillow wrote is interleaved, whatever the tensor's shape says."""
    channels, height, width = out.shape
    return Pixels("RGB" if channels == 3 else "L", (width, height), out.numpy().reshape(-1))


def load_kernels() -> None:
    edits = Resize(1, 1), Crop(0, 0, 1, 1), Flip(), SetChannels(1)
    program = with_edits(edits, _NOTHING[1])
    program.load()
    caching.load_kernels(program, 1)
