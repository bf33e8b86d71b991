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

from stoker.decoding import files, jpeg
from stoker.decoding.batch import Batch
from stoker.decoding.decoded import Decoded
from stoker.decoding.sources import Blobs, Files, Source, Storage
from stoker.fallback import Fallback, need
from stoker.loader.planning.plan import Unscaled
from stoker.patching.replaced import replaced_in
from stoker.reading import Pending, Rows
from stoker.resources import Resources
from stoker.transforms import spot_check
from stoker.transforms.draws import completed
from stoker.transforms.fusion import fuse_whole
from stoker.transforms.kernels import native
from stoker.transforms.kernels.picture import INTERLEAVED, PLANAR
from stoker.transforms.program import Form
from stoker.transforms.watch import Watch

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
        lambda rows: Files(paths_of(rows), storage), mode, transform, resources, converts
    )
    _ = files.identify.address, files.read.address
    return reader


def encoded_reader(
    blobs_of: Callable[[Rows], Sequence[Any]], mode: str, transform: Any, resources: Resources
) -> "ImageReader":
    """For `transform(Image.open(BytesIO(blob)).convert(mode))`."""
    return _EncodedReader(lambda rows: Blobs(blobs_of(rows)), mode, transform, resources)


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
        need(not (name := replaced_in("PIL", "torchvision")), f"the program has replaced {name}")
        self._whole = program = fuse_whole(transform, form)
        on_device = resources.finish_on_device and not program.retouches
        self._finish = program.form.scaling if on_device else None
        self._program = program.unscaled() if self._finish else program
        self._program.load()
        self._form, self._channels, self._resources = form, form.channels, resources
        self.draws = program.draws
        self._transforms = [] if transform is None else [transform]
        self._watch = Watch(self._transforms)

    def is_current(self) -> bool:
        return self._watch.is_current() and not replaced_in("PIL", "torchvision")

    def __call__(self, rows: Rows) -> Any:
        if spot_check.is_due(self._whole, len(rows)):
            image, run = partial(self._image, rows[:1]), partial(self._alone, rows[:1])
            spot_check.check(self._whole, self._transforms, image, run, self._resources.tally)
        return self._read(rows, self._resources)

    def _alone(self, row: Rows, generator: torch.Generator) -> torch.Tensor:
        made = completed(self._read(row, Resources()), 1, generator)
        return (made.finish(made.pixels) if type(made) is Unscaled else made)[0]

    def _read(self, rows: Rows, resources: Resources) -> Any:
        program, batch = self._program, Batch(len(rows), self._channels, resources, self._converts)
        still_valid = self._fill(batch, rows, resources.cache is not None)

        def finish() -> Any:
            images = batch.produce(program)
            if not still_valid():
                raise Fallback("the cache gave its memory back during a read")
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

    def _fill(self, batch: Batch, rows: Rows, cached: bool) -> Callable[[], bool]:
        """Give each job its image. What is returned tells whether they were there to the end."""
        raise NotImplementedError


class _EncodedReader(ImageReader):
    def __init__(
        self,
        source_of: Callable[[Rows], Source],
        mode: str,
        transform: Any,
        resources: Resources,
        converts: bool = True,
    ) -> None:
        need(mode in CHANNELS, f"its images have mode {mode}")
        super().__init__(Form("pil", CHANNELS[mode]), transform, resources)
        self._source_of, self._cache, self._converts = source_of, resources.cache, converts
        self._decoded = Decoded(self._cache, self._program, self._channels) if self._cache else None
        if self._decoded:
            self._decoded.load()
        self._mode, self.notes = mode, ["Decoded images are cached."] if self._cache else []
        if jpeg.decoder() is None:
            self.notes.append("Pillow decodes the JPEGs, as its libjpeg can't be called directly.")
        elif not self._cache:
            self.notes.append("JPEGs are decoded only where cropped.")

    def _image(self, row: Rows) -> Any:
        (content,) = self._source_of(row).read([0])
        return Image.open(io.BytesIO(content.data)).convert(self._mode)

    def _fill(self, batch: Batch, rows: Rows, cached: bool) -> Callable[[], bool]:
        source, cache = self._source_of(rows), self._cache
        if not cached or cache is None or self._decoded is None:
            everything = list(range(len(rows)))
            batch.set_encoded(everything, source.read(everything))
            return lambda: True
        oldest = self._decoded.fill(batch, source)
        return lambda: oldest is None or cache.holds(oldest)


class _GatheredReader(ImageReader):
    def __init__(self, images_of: Any, form: Form, transform: Any, resources: Resources) -> None:
        super().__init__(form, transform, resources)
        self._images_of, self.notes = images_of, []

    def _image(self, row: Rows) -> Any:
        return self._contained(self._images_of(row)[0])

    def _fill(self, batch: Batch, rows: Rows, cached: bool) -> Callable[[], bool]:
        images, jobs = self._images_of(rows), batch.jobs
        jobs["address"] = np.arange(len(rows)) * images.strides[0] + batch.keep(images)
        jobs["kind"] = INTERLEAVED
        jobs["height"], jobs["width"] = images.shape[1:3]
        return lambda: True


class _ArrayReader(ImageReader):
    def __init__(
        self, images: NDArray[np.uint8], container: Any, transform: Any, resources: Resources
    ) -> None:
        need(images.dtype == np.uint8 and images.size, "its images are not bytes")
        need(images.ndim >= 3 and images.shape[3:] in ((), (3,)), "its images are not grey or RGB")
        super().__init__(Form(container, 3 if images.ndim == 4 else 1), transform, resources)
        self._images, self._address = images, images.ctypes.data
        # CIFAR keeps planes, and shows them as interleaved pixels.
        planes = images.ndim == 4 and images[0].transpose(2, 0, 1).flags.c_contiguous
        self._kind = PLANAR if planes else INTERLEAVED
        self._in_place = planes or images[0].flags.c_contiguous
        self.notes = []

    def _image(self, row: Rows) -> Any:
        return self._contained(self._images[row[0]])

    def _fill(self, batch: Batch, rows: Rows, cached: bool) -> Callable[[], bool]:
        images, address, jobs = self._images, self._address, batch.jobs
        if not self._in_place or rows.view(np.uint64).max() >= len(images):
            images, rows = np.ascontiguousarray(images[rows]), np.arange(len(rows))
            address = batch.keep(images)
        jobs["address"] = rows * images.strides[0] + address
        jobs["kind"] = self._kind if images is self._images else INTERLEAVED
        jobs["height"], jobs["width"] = images.shape[1:3]
        return lambda: True
