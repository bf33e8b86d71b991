"""Readers for a batch's field of images: decoding, transforms and collation in one."""

import io
import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from stoker.adapters.fusing import fuse_whole, watch
from stoker.adapters.replaced import replaced_in
from stoker.decoding import caching, files, jpeg
from stoker.decoding.batch import ImageBatch
from stoker.decoding.entries import key_suffix
from stoker.decoding.sources import Blobs, Files, Storage
from stoker.fallback import need
from stoker.loader.planning.plan import Unscaled
from stoker.patching import single
from stoker.reading import Pending, Rows
from stoker.resources import Resources
from stoker.transforms import spot_check
from stoker.transforms.draws import completed
from stoker.transforms.kernels import native
from stoker.transforms.program import Form

CHANNELS = {"RGB": 3, "L": 1}


def file_reader(
    paths_of: Callable[[Rows], Sequence[Any]],
    mode: str,
    transform: Any,
    resources: Resources,
    converts: bool = True,
) -> "ImageReader":
    """For `transform(Image.open(path).convert(mode))`, or for files that have that mode."""
    need(sys.platform == "linux", "whole batches of files are read on Linux only")
    storage = Storage()
    reader = _EncodedReader(
        lambda rows, suffix: Files(paths_of(rows), storage, suffix),
        mode,
        transform,
        resources,
        converts,
    )
    _ = files.identify.address, files.read.address
    return reader


def encoded_reader(
    blobs_of: Callable[[Rows], Sequence[Any]], mode: str, transform: Any, resources: Resources
) -> "ImageReader":
    """For `transform(Image.open(BytesIO(blob)).convert(mode))`."""
    return _EncodedReader(
        lambda rows, suffix: Blobs(blobs_of(rows), suffix), mode, transform, resources
    )


def array_reader(
    images: NDArray[np.uint8], transform: Any, resources: Resources, container: Any = "pil"
) -> "ImageReader":
    """For `transform(Image.fromarray(images[row]))`, or the same in another container."""
    return _ArrayReader(images, container, transform, resources)


def gathered_reader(
    images_of: Callable[[Rows], NDArray[np.uint8]],
    channels: int,
    transform: Any,
    resources: Resources,
    container: Any = "pil",
) -> "ImageReader":
    """The same, where a batch's images come as one array."""
    return _GatheredReader(images_of, Form(container, channels), transform, resources)


class ImageReader:
    notes: list[str]
    _converts = True

    def __init__(self, form: Form, transform: Any, resources: Resources) -> None:
        need(not native.OBSTACLE, native.OBSTACLE)
        need(not (name := replaced_in("torchvision")), f"the program has replaced {name}")
        self._whole = program = fuse_whole(transform, form)
        if program.form.container == "image":
            stacked = torch.stack([single.as_tv_image(torch.zeros(1, 1, 1))])
            need(type(stacked) is torch.Tensor, "torchvision is set to return TVTensors")
        on_device = resources.finish_on_device and not program.retouches
        self._finish = program.form.scaling if on_device else None
        self._program = program.unscaled() if self._finish else program
        self._program.load()
        self._form, self._channels, self._resources = form, form.channels, resources
        self.draws = program.draws
        self._transforms = [] if transform is None else [transform]
        self._watch = watch(self._transforms)

    def is_current(self) -> bool:
        return self._watch.is_current() and not replaced_in("torchvision")

    def __call__(self, rows: Rows) -> Any:
        if spot_check.is_due(self._whole, len(rows)):
            image, run = partial(self._image, rows[:1]), partial(self._alone, rows[:1])
            spot_check.check(self._whole, self._transforms, image, run, self._resources.tally)
        return self._read(rows, self._resources)

    def _alone(self, row: Rows, generator: torch.Generator) -> torch.Tensor:
        made = completed(self._read(row, Resources()), 1, generator)
        return (made.finish(made.pixels) if type(made) is Unscaled else made)[0]

    def _read(self, rows: Rows, resources: Resources) -> Any:
        program = self._program
        batch = ImageBatch(len(rows), self._channels, resources, self._converts)
        self._fill(batch, rows)

        def finish() -> Any:
            images = batch.produce(program)
            return Unscaled(images, self._finish) if self._finish else images

        if self.draws:
            return Pending(partial(batch.draw, program), finish)
        batch.draw(program, len(rows), None)
        return finish()

    def _image(self, row: Rows) -> Any:
        """What the dataset's own code would give its transform."""
        raise NotImplementedError

    def _contained(self, pixels: NDArray[np.uint8]) -> Any:
        pixels = np.array(pixels)
        if self._form.container == "pil":
            return Image.fromarray(pixels)
        if self._form.container == "array":
            return pixels
        return torch.from_numpy(np.atleast_3d(pixels)).permute(2, 0, 1).contiguous()

    def _fill(self, batch: ImageBatch, rows: Rows) -> None:
        """Give each job its image."""
        raise NotImplementedError


class _EncodedReader(ImageReader):
    def __init__(
        self,
        files_of: Callable[[Rows, bytes], Files | Blobs],
        mode: str,
        transform: Any,
        resources: Resources,
        converts: bool = True,
    ) -> None:
        """`files_of` also takes what to end their keys with."""
        need(mode in CHANNELS, f"its images have mode {mode}")
        super().__init__(Form("pil", CHANNELS[mode]), transform, resources)
        self._files_of, self._mode, self._converts = files_of, mode, converts
        self.notes = ["Decoded images are cached."] if resources.cache else []
        if resources.cache:
            caching.load_kernels(self._program, self._channels)
        if jpeg.decoder() is None:
            self.notes.append("Pillow decodes the JPEGs, as its libjpeg can't be called directly.")
        elif not resources.cache:
            self.notes.append("JPEGs are decoded only where cropped.")

    def _image(self, row: Rows) -> Any:
        (content,) = self._files_of(row, b"").read([0])
        return Image.open(io.BytesIO(content.data)).convert(self._mode)

    def _fill(self, batch: ImageBatch, rows: Rows) -> None:
        suffix = key_suffix(self._mode, self._converts)
        caching.fill(batch, self._files_of(rows, suffix), self._program)


class _GatheredReader(ImageReader):
    def __init__(self, images_of: Any, form: Form, transform: Any, resources: Resources) -> None:
        super().__init__(form, transform, resources)
        self._images_of, self.notes = images_of, []

    def _image(self, row: Rows) -> Any:
        return self._contained(self._images_of(row)[0])

    def _fill(self, batch: ImageBatch, rows: Rows) -> None:
        batch.set_rows(self._images_of(rows), np.arange(len(rows)))


class _ArrayReader(ImageReader):
    def __init__(
        self, images: NDArray[np.uint8], container: Any, transform: Any, resources: Resources
    ) -> None:
        need(images.dtype == np.uint8 and images.size, "its images are not bytes")
        need(images.ndim >= 3 and images.shape[3:] in ((), (3,)), "its images are not grey or RGB")
        super().__init__(Form(container, 3 if images.ndim == 4 else 1), transform, resources)
        self._images, self.notes = images, []
        # CIFAR keeps planes, and shows them as interleaved pixels.
        self._planar = images.ndim == 4 and images[0].transpose(2, 0, 1).flags.c_contiguous
        self._in_place = self._planar or images[0].flags.c_contiguous

    def _image(self, row: Rows) -> Any:
        return self._contained(self._images[row[0]])

    def _fill(self, batch: ImageBatch, rows: Rows) -> None:
        if self._in_place and rows.view(np.uint64).max() < len(self._images):
            batch.set_rows(self._images, rows, self._planar)
        else:
            batch.set_rows(np.ascontiguousarray(self._images[rows]), np.arange(len(rows)))
