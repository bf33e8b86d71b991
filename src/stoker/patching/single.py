"""Runs a program on one image, with the draws that torchvision would make."""

import ctypes
import sys
import threading
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image

from stoker.decoding.batch import UNSURE
from stoker.fallback import Approximate, Event, Fallback
from stoker.patching import lazy_images
from stoker.patching.lazy_images import Edit, Promise
from stoker.patching.patches import here
from stoker.patching.pillow import is_plain, promise_of
from stoker.patching.pixels import BANDS, FilePixels, Pixels
from stoker.transforms import team
from stoker.transforms.draws import drawn
from stoker.transforms.edits import with_edits
from stoker.transforms.kernels import interpreter
from stoker.transforms.kernels.picture import CACHED, CACHED_INTERLEAVED, INTERLEAVED, JOB, PLANAR
from stoker.transforms.program import Form, Program

_FORMS = {(kind, n): Form(kind, n) for kind in ("pil", "array", "tensor", "image") for n in (1, 3)}
COSTLY_PIXELS = 200 * 200
_CPU = torch.device("cpu")
_NOTHING = {n: Program((), _FORMS["pil", n]) for n in (1, 3)}
_OUT, _OUT_HEIGHT, _OUT_WIDTH, _FAILED = map(
    (JOB.names or ()).index, ("out", "out_height", "out_width", "failed")
)


class _Job(threading.local):
    def __init__(self) -> None:
        self.words: Any = (ctypes.c_int64 * (JOB.itemsize // 8))()
        self.address = ctypes.addressof(self.words)


_job = _Job()


class _Unchanged(Exception):
    """No step was drawn that does anything."""


class _Released(Exception):
    """The cache gave the source's memory back before the end."""


class _Source(NamedTuple):
    #: A job's first fields, from `address` to `start`.
    fields: tuple[int, ...]
    #: What keeps the address good: an array, or pixels whose entry in the cache has `variant`.
    holder: Any
    variant: int = 0


def form_of(image: Any) -> Form | None:
    kind = type(image)
    if isinstance(image, Image.Image):
        return _FORMS["pil", BANDS[image.mode]] if is_plain(image) else None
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


def is_costly_to_copy(image: Any) -> bool:
    """Whether the image is large, and kernels can't read it where it is."""
    if pixel_count(image) < COSTLY_PIXELS:
        return False
    if isinstance(image, Image.Image):
        return promise_of(image) is None
    if isinstance(image, np.ndarray):
        return not image.flags.c_contiguous
    return not (image.is_contiguous() or image.permute(1, 2, 0).is_contiguous())


def run(program: Program, image: Any, generator: torch.Generator = torch.default_generator) -> Any:
    """The result, or None if this image must go the ordinary way. Nothing is drawn then."""
    is_pillow = isinstance(image, Image.Image)
    # A step that does nothing returns its input itself, with its attributes and its memory.
    may_pass = not program.form.scaling and is_pillow == (program.form.container == "pil")
    size = None if not may_pass else image.size[::-1] if is_pillow else tuple(image.shape[1:])
    promise = (promise_of(image) or Promise(Pixels.of(image))) if is_pillow else None
    try:
        if promise:
            out = _after_edits(*promise.use(), program, generator, size)
        else:
            out = _render(program, _array_source(image), generator, size)
    except _Unchanged:
        return None
    except Fallback as reason:
        here.tally.fell_back(reason)
        return None
    except Exception as error:  # Such as a kernel that can't be compiled.
        here.tally.failed("A fused pipeline", error)
        return None
    here.tally[Event.FUSED_CALL] += 1
    if program.approximate:
        here.tally[Approximate(program.level)] += 1
    if program.form.container == "pil":
        pixels = _as_pixels(out)
        info = image.info if is_pillow else {}
        return lazy_images.new_image(Promise(pixels), pixels.mode, pixels.size, info)
    return out if program.form.container == "tensor" else out.as_subclass(_image_class())


def edited(pixels: Pixels, edits: tuple[Edit, ...]) -> Pixels:
    channels = [pixels.shape[2], *(edit[1] for edit in edits if edit[0] == "channels")][-1]
    return _as_pixels(_after_edits(pixels, edits, _NOTHING[channels]))


def load_edits() -> None:
    edits = ("resize", 1, 1, 1, True), ("crop", 0, 0, 1, 1), ("flip", 1, 1), ("channels", 1)
    with_edits(edits, _NOTHING[1]).load()
    Program((), _FORMS["tensor", 1]).load()


def _as_pixels(out: torch.Tensor) -> Pixels:
    """What a program for Pillow wrote is interleaved, whatever the tensor's shape says."""
    channels, height, width = out.shape
    return Pixels("RGB" if channels == 3 else "L", (width, height), out.numpy().reshape(-1))


def _after_edits(
    pixels: Pixels, edits: tuple[Edit, ...], program: Program, *options: Any
) -> torch.Tensor:
    program = with_edits(edits, program) if edits else program
    while True:
        with suppress(_Released):
            return _render(program, _pixel_source(pixels, program), *options)


def _pixel_source(pixels: Pixels, program: Program) -> _Source:
    if not isinstance(pixels, FilePixels):
        return _buffer_source(pixels.data(), pixels.shape)
    first = program.first_steps
    if entry := pixels.cached(first.variant) or pixels.cached():
        kind, start = (CACHED, first.n_bytes) if entry.variant else (CACHED_INTERLEAVED, 0)
        fields = pixels.cache.address + entry.offset, kind, *entry.shape, start
        return _Source(fields, pixels, entry.variant)
    whole = _buffer_source(pixels.uncached(), pixels.shape)
    # An entry of another size shows that the first steps vary, and then only the whole will do.
    if not first.steps or pixels.entry or not pixels.cache.has_room(1):
        pixels.keep_whole()
        return whole
    planes = _render(first.program(pixels.shape[2]), whole).numpy()
    shape = *planes.shape[1:], len(planes)
    if planes.size <= len(whole.holder):
        pixels.store(planes, shape, first.variant)
    else:
        pixels.keep_whole()
    return _Source((planes.ctypes.data, PLANAR, *shape, first.n_bytes), planes)


def _buffer_source(data: Any, shape: tuple[int, ...]) -> _Source:
    if type(data) is bytes:  # A third of the time that NumPy takes to tell an address.
        address = int.from_bytes(ctypes.c_char_p(data), sys.byteorder)
    else:
        address = data.ctypes.data
    return _Source((address, INTERLEAVED, *shape, 0), data)


def _array_source(image: Any) -> _Source:
    if isinstance(image, np.ndarray):
        return _buffer_source(np.ascontiguousarray(image), image.shape)
    planes = image.numpy()
    pixels = planes.transpose(1, 2, 0)
    if pixels.flags.c_contiguous:
        return _buffer_source(pixels, pixels.shape)
    planes = np.ascontiguousarray(planes)
    return _Source((planes.ctypes.data, PLANAR, *pixels.shape, 0), planes)


def _render(
    program: Program,
    source: _Source,
    generator: torch.Generator = torch.default_generator,
    unchanged: tuple[int, ...] | None = None,
) -> torch.Tensor:
    """`unchanged` is the size at which an image that no step touches is not copied."""
    words, address = _job.words, _job.address
    words[:6] = source.fields
    if not source.fields[2] * source.fields[3]:
        raise Fallback("an image is empty")
    operations = []

    def draw(state: torch.Tensor | None) -> None:
        operations.append(program.draw(address, 1, state))
        is_same_size = unchanged == (words[_OUT_HEIGHT], words[_OUT_WIDTH])
        if is_same_size and interpreter.only_writes(operations[0]):
            raise _Unchanged

    def finish() -> torch.Tensor:
        shape = program.form.channels, words[_OUT_HEIGHT], words[_OUT_WIDTH]
        out = torch.empty(*shape, dtype=program.dtype, device=_CPU)
        words[_OUT] = out.data_ptr()
        team.run(interpreter.render.address, address, 1, 1)
        if type(source.holder) is FilePixels and not source.holder.cached(source.variant):
            raise _Released
        if words[_FAILED]:
            raise Fallback(UNSURE)
        return out

    if program.draws:
        return drawn(generator, draw, finish)
    draw(None)
    return finish()


def _image_class() -> Any:
    return getattr(sys.modules.get("torchvision.tv_tensors"), "Image", None)
