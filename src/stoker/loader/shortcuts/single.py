"""Runs a program on one image, with the draws that torchvision would make."""

import sys
import threading
from typing import Any

import numpy as np
import torch
from PIL import Image

from stoker.loader.images import team
from stoker.loader.images.kernels import interpreter
from stoker.loader.images.kernels.picture import CACHED_INTERLEAVED, INTERLEAVED, JOB, PLANAR
from stoker.loader.images.program import Form, Program, Unusual
from stoker.loader.shortcuts.pillow import promise_of

_FORMS = {(kind, n): Form(kind, n) for kind in ("pil", "array", "tensor", "image") for n in (1, 3)}  # type: ignore[arg-type]
_BANDS = {"RGB": 3, "L": 1}
_OUT, _OUT_HEIGHT, _OUT_WIDTH = map((JOB.names or ()).index, ("out", "out_height", "out_width"))


class _Job(threading.local):
    def __init__(self) -> None:
        self.words = np.zeros(JOB.itemsize // 8, np.int64)
        self.address = team.address_of(self.words)


_job = _Job()


def form_of(image: Any) -> Form | None:
    kind = type(image)
    if isinstance(image, Image.Image):
        is_pillows = kind.__module__.startswith("PIL.") and "transparency" not in image.info
        return _FORMS.get(("pil", _BANDS.get(image.mode, 0))) if is_pillows else None
    if kind is np.ndarray and image.dtype == np.uint8 and image.ndim == 3:
        return _FORMS.get(("array", image.shape[2]))
    container = "tensor" if kind is torch.Tensor else "image" if kind is _image_class() else None
    if container and image.dtype is torch.uint8 and image.ndim == 3 and image.is_cpu:
        return _FORMS.get((container, image.shape[0]))
    return None


def pixel_count(image: Any) -> int:
    if isinstance(image, Image.Image):
        return image.height * image.width
    return image.nbytes // 3 if form_of(image) else 0


def run(program: Program, image: Any) -> Any:
    """The result, or None if this image must go the ordinary way. Nothing is drawn then."""
    promise = promise_of(image) if isinstance(image, Image.Image) else None
    source: tuple[int, ...]
    if promise:
        entry = promise.entry
        source = promise.cache.address + entry.offset, CACHED_INTERLEAVED, *entry[2:]
    else:
        pixels, kind, shape = _pixels_of(image)
        source = pixels.ctypes.data, kind, *shape
    words, state = _job.words, torch.get_rng_state() if program.draws else None
    words[:5] = source
    try:
        if not source[2] * source[3]:
            raise Unusual
        operations = program.draw(_job.address, 1, state)
    except Unusual:
        return None
    height, width = int(words[_OUT_HEIGHT]), int(words[_OUT_WIDTH])
    out = torch.empty((program.form.channels, height, width), dtype=program.dtype, device="cpu")
    words[_OUT] = out.data_ptr()
    team.run(interpreter.render.address, _job.address, 1, 1)
    del operations
    if promise and not promise.cache.holds(promise.entry.offset):
        return None
    if state is not None:
        torch.set_rng_state(state)
    return _contained(out, program.form, image)


def _pixels_of(image: Any) -> tuple[Any, int, tuple[int, ...]]:
    if isinstance(image, Image.Image):
        shape = image.height, image.width, _BANDS[image.mode]
        return np.frombuffer(image.tobytes(), np.uint8), INTERLEAVED, shape
    if isinstance(image, np.ndarray):
        return np.ascontiguousarray(image), INTERLEAVED, image.shape
    planes = image.numpy()
    pixels = planes.transpose(1, 2, 0)
    if pixels.flags.c_contiguous:
        return pixels, INTERLEAVED, pixels.shape
    return np.ascontiguousarray(planes), PLANAR, pixels.shape


def _contained(out: torch.Tensor, form: Form, given: Any) -> Any:
    if form.container == "tensor":
        return out
    if form.container == "image":
        return out.as_subclass(_image_class())
    size = out.shape[2], out.shape[1]
    bands = [Image.frombuffer("L", size, plane, "raw", "L", 0, 1) for plane in out.numpy()]
    image = Image.merge("RGB", bands) if len(bands) == 3 else bands[0].copy()
    image.info = given.info.copy() if isinstance(given, Image.Image) else {}
    return image


def _image_class() -> Any:
    return getattr(sys.modules.get("torchvision.tv_tensors"), "Image", None)
