"""Runs a program on a clip: frames along the leading axes, with one draw for them all."""

import sys
from typing import Any

import numpy as np
import torch

from stoker.decoding.batch import ImageBatch
from stoker.patching import single
from stoker.patching.patches import fetch
from stoker.patching.video import allowance
from stoker.transforms.program import Form, Program

#: A spot check takes this many frames, which show that they share their draws.
CHECKED_FRAMES = 2
#: The least that fusion saves for each byte of a normalised clip. It pays for storing frames.
SAVED_SECONDS_A_BYTE = 0.3e-9


def form_of(clip: Any) -> Form | None:
    """That of each frame. None for anything but a clip of bytes."""
    kind = type(clip)
    if kind is not torch.Tensor and kind not in _tv_classes():
        return None
    if clip.ndim < 4 or clip.dtype is not torch.uint8 or not clip.is_cpu or not clip.numel():
        return None
    if (channels := clip.shape[-3]) not in (1, 3):
        return None
    return Form("tensor" if kind is torch.Tensor else "image", channels)


def pixel_count(clip: Any) -> int:
    return clip.numel() // clip.shape[-3] if form_of(clip) else 0


def is_costly_to_copy(clip: torch.Tensor) -> bool:
    """Whether kernels can't read the frames where they are."""
    frame = clip.numpy()[(0,) * (clip.ndim - 3)]
    return not (frame.flags.c_contiguous or frame.transpose(1, 2, 0).flags.c_contiguous)


def sample_of(clip: torch.Tensor) -> torch.Tensor:
    """Its first frames, for a spot check."""
    return clip.flatten(0, -4)[:CHECKED_FRAMES].as_subclass(type(clip))


def run(program: Program, clip: Any, generator: torch.Generator = torch.default_generator) -> Any:
    """The result, or None if this clip must go the ordinary way. Nothing is drawn then."""
    return single.counted(_run, program, clip, generator)


def _run(program: Program, clip: Any, generator: torch.Generator) -> Any:
    frames, size = _Frames(clip), None if program.form.scaling else tuple(clip.shape[-2:])
    out = single.drawing(frames, program, generator, size, lambda: frames.produce_all(program))
    if program.form.scaling and program.form.scaling.deviation:
        allowance.add(out.nbytes * SAVED_SECONDS_A_BYTE)
    out = out if clip.ndim == 4 else out.unflatten(0, clip.shape[:-3])
    return out if program.form.container == "tensor" else out.as_subclass(type(clip))


class _Frames(ImageBatch):
    def __init__(self, clip: torch.Tensor) -> None:
        frames = clip.numpy().reshape(-1, *clip.shape[-3:])
        pixels = frames.transpose(0, 2, 3, 1)
        planar = not pixels[0].flags.c_contiguous
        if planar and not frames[0].flags.c_contiguous:
            planar = frames.strides[1] > frames.strides[3]
            pixels = frames.copy().transpose(0, 2, 3, 1) if planar else pixels.copy()
        super().__init__(len(frames), frames.shape[1], fetch.resources)
        self.set_rows(pixels, np.arange(len(frames)), planar)

    def produce_all(self, program: Program) -> torch.Tensor:
        """Every frame gets the operations that were drawn for the first."""
        jobs = self.jobs
        for field in ("operations", "out_height", "out_width"):
            jobs[field] = jobs[field][0]
        self._drawn = self.count
        return self.produce(program)


def _tv_classes() -> tuple[type, ...]:
    home = sys.modules.get("torchvision.tv_tensors")
    return (home.Video, home.Image) if home else ()
