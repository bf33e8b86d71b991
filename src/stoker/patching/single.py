"""Runs a program on one image of the user's, with the draws that its library would make."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from PIL import Image

from stoker.decoding.batch import ImageBatch
from stoker.fallback import Event, Fallback
from stoker.patching import rendering
from stoker.patching.lazy_images import LazyImage, is_plain, new_image
from stoker.patching.opened import lazy_of
from stoker.patching.patches import fetch
from stoker.patching.pixels import BANDS, Pixels
from stoker.transforms import image_info
from stoker.transforms.draws import drawn
from stoker.transforms.edits import with_edits
from stoker.transforms.program import Form, Program

_FORMS = {(kind, n): Form(kind, n) for kind in ("pil", "array", "tensor", "image") for n in (1, 3)}
COSTLY_PIXELS = 200 * 200
_FUSED_CALL = Event.FUSED_CALL


class _Unchanged(Exception):
    """No step was drawn that does anything."""


def form_of(image: Any) -> Form | None:
    kind = type(image)
    if isinstance(image, Image.Image):
        return _FORMS["pil", BANDS[image.mode]] if is_plain(image) else None
    if kind is np.ndarray and image.dtype == np.uint8 and image.ndim == 3:
        # torch refuses a view that runs backwards, such as `image[..., ::-1]`.
        return _FORMS.get(("array", image.shape[2])) if min(image.strides) >= 0 else None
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
        return lazy_of(image) is None
    if isinstance(image, np.ndarray):
        return not image.flags.c_contiguous
    return not (image.is_contiguous() or image.permute(1, 2, 0).is_contiguous())


def would_skip(program: Program, image: Any) -> bool:
    """Whether the next draws leave a Pillow image as it is."""
    rehearsal = _rehearsal(program, image, torch.default_generator)
    return rehearsal is not None and rehearsal.leaves_as_it_is(image.size[::-1])


def run(program: Program, image: Any, generator: torch.Generator = torch.default_generator) -> Any:
    """The result, or None if this image must go the ordinary way. Nothing is drawn then."""
    return counted(_run, program, image, generator)


def counted(make: Callable[..., Any], *arguments: Any) -> Any:
    """What a fused call gives, or None. The call or its fallback is counted."""
    tally = fetch.resources.tally
    try:
        made = make(*arguments)
    except _Unchanged:
        return None
    except Fallback as reason:
        tally.fell_back(reason)
        return None
    except Exception as error:  # Such as a kernel that can't be compiled.
        tally.failed("A fused pipeline", error)
        return None
    tally[_FUSED_CALL] += 1
    return made


def _run(program: Program, image: Any, generator: torch.Generator) -> Any:
    is_pillow, form = isinstance(image, Image.Image), program.form
    # A step that does nothing returns its input itself, with its attributes and its memory.
    may_pass = not form.scaling and is_pillow == (form.container == "pil")
    size = None if not may_pass else image.size[::-1] if is_pillow else tuple(image.shape[1:])
    info: dict[Any, Any] = {}
    if is_pillow:
        lazy = lazy_of(image)
        if lazy and may_pass and not program.first_steps.steps:
            return _put_off(program, image, lazy, generator)
        info = _next_info(program, image, generator) if may_pass else {}
        pixels, edits = lazy.use() if lazy else (Pixels.of(image), ())
        program = with_edits(edits, program) if edits else program
        batch = rendering.batch_of(pixels, program)
    else:
        batch = _batch_of_array(image)
    out = drawing(batch, program, generator, size, partial(batch.produce, program, True))
    if form.container == "pil":
        pixels = rendering.as_pixels(out)
        return new_image(LazyImage(pixels), pixels.mode, pixels.size, info)
    return out if form.container == "tensor" else as_tv_image(out)


def _put_off(program: Program, image: Any, lazy: LazyImage, generator: torch.Generator) -> Any:
    """Only draw. The kernel calls stay pending, to be made with those of any later steps."""
    batch, channels = _without_pixels(image), program.form.channels
    edit = drawing(batch, program, generator, image.size[::-1], partial(batch.drawn, channels))
    mode, info = "RGB" if channels == 3 else "L", _info_after(program, image, edit.calls)
    return new_image(lazy.then(edit), mode, (edit.width, edit.height), info)


def _without_pixels(image: Any) -> ImageBatch:
    batch = ImageBatch(1, BANDS[image.mode], fetch.resources)
    batch.set(0, (0, 0, image.height, image.width, batch.channels))
    return batch


def _rehearsal(program: Program, image: Any, generator: torch.Generator) -> ImageBatch | None:
    """What would be drawn next. None for an image that the program doesn't cover."""
    batch = _without_pixels(image)
    try:
        batch.draw(program, 1, generator.get_state() if program.draws else None)
    except Fallback:
        return None
    return batch


def _next_info(program: Program, image: Any, generator: torch.Generator) -> Any:
    """The real calls would not do: they have earlier edits, and lack the steps that are cached."""
    is_open = image.info and image_info.may_drop(program)
    if is_open and (rehearsal := _rehearsal(program, image, generator)):
        return _info_after(program, image, rehearsal.drawn(program.form.channels).calls)
    return image.info


def _info_after(program: Program, image: Any, calls: Any) -> Any:
    is_open = image.info and image_info.may_drop(program)
    return (
        {} if is_open and image_info.is_dropped(program, calls, BANDS[image.mode]) else image.info
    )


def as_tv_image(pixels: torch.Tensor) -> torch.Tensor:
    return pixels.as_subclass(_image_class())


def _batch_of_array(image: Any) -> ImageBatch:
    pixels, planar = image, False
    if not isinstance(image, np.ndarray):
        pixels = image.numpy().transpose(1, 2, 0)
        planar = not pixels.flags.c_contiguous
    batch = ImageBatch(1, pixels.shape[2], fetch.resources)
    data = np.ascontiguousarray(pixels.transpose(2, 0, 1) if planar else pixels)
    batch.set_pixels(0, data, pixels.shape, planar)
    return batch


def drawing(
    batch: ImageBatch,
    program: Program,
    generator: torch.Generator,
    size: tuple[int, ...] | None,
    finish: Callable[[], Any],
) -> Any:
    """Draw for the first image, and finish. At `size`, one that no step touches is not copied."""

    def draw(state: torch.Tensor | None) -> None:
        batch.draw(program, 1, state)
        if size and batch.leaves_as_it_is(size):
            raise _Unchanged

    if program.draws:
        return drawn(generator, draw, finish)
    draw(None)
    return finish()


def _image_class() -> Any:
    return getattr(sys.modules.get("torchvision.tv_tensors"), "Image", None)
