"""Readers for a batch's field of images: decoding, transforms and collation in one."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from stoker.loader.images.batch import Batch
from stoker.loader.images.decoded import Decoded
from stoker.loader.images.fusion import fuse_whole
from stoker.loader.images.kernels import files, jpeg, native
from stoker.loader.images.kernels.picture import INTERLEAVED, PLANAR
from stoker.loader.images.program import Form, Unusual
from stoker.loader.images.sources import Blobs, Files, Source, Storage
from stoker.loader.images.steps.builder import need
from stoker.loader.images.watch import Watch
from stoker.loader.plan import Resources, Rows, Unscaled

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
        program = fuse_whole(transform, form)
        on_device = resources.finish_on_device and not program.retouches
        self._finish = program.form.scaling if on_device else None
        self._program = program.unscaled() if self._finish else program
        self._program.load()
        self._channels, self._resources = form.channels, resources
        self.draws = program.draws
        # Threads that read ahead stand in for workers, which see no edits.
        self._watch = Watch([] if resources.ahead else [transform])

    def __call__(self, rows: Rows, generator: torch.Generator) -> Any:
        if not self._watch.is_current():
            raise Unusual
        while True:
            state = generator.get_state() if self.draws else None
            batch = Batch(len(rows), self._channels, self._resources, self._converts)
            still_valid = self._fill(batch, rows)
            images = batch.produce(self._program, state)
            if still_valid():
                break
        if state is not None:
            generator.set_state(state)
        return Unscaled(images, self._finish) if self._finish else images

    def _fill(self, batch: Batch, rows: Rows) -> Callable[[], bool]:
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
        jpeg.decoder()
        self.notes = [
            "Decoded images are cached." if self._cache else "JPEGs are decoded only where cropped."
        ]

    def _fill(self, batch: Batch, rows: Rows) -> Callable[[], bool]:
        source, cache = self._source_of(rows), self._cache
        if cache is None or self._decoded is None:
            everything = list(range(len(rows)))
            batch.set_encoded(everything, source.read(everything))
            return lambda: True
        oldest = self._decoded.fill(batch, source)
        return lambda: oldest is None or cache.holds(oldest)


class _GatheredReader(ImageReader):
    def __init__(self, images_of: Any, form: Form, transform: Any, resources: Resources) -> None:
        super().__init__(form, transform, resources)
        self._images_of, self.notes = images_of, []

    def _fill(self, batch: Batch, rows: Rows) -> Callable[[], bool]:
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

    def _fill(self, batch: Batch, rows: Rows) -> Callable[[], bool]:
        images, address, jobs = self._images, self._address, batch.jobs
        if not self._in_place or rows.view(np.uint64).max() >= len(images):
            images, rows = np.ascontiguousarray(images[rows]), np.arange(len(rows))
            address = batch.keep(images)
        jobs["address"] = rows * images.strides[0] + address
        jobs["kind"] = self._kind if images is self._images else INTERLEAVED
        jobs["height"], jobs["width"] = images.shape[1:3]
        return lambda: True
