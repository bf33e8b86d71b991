"""Images on their way through a program: a whole batch, or one that the user's code is making."""

import ctypes
import io
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from stoker.cache.client import Cache
from stoker.decoding import jpeg
from stoker.fallback import Approximate, Event, Fallback
from stoker.processes.threads import parallel_for
from stoker.resources import Resources
from stoker.transforms import launch
from stoker.transforms.kernels import interpreter
from stoker.transforms.kernels.picture import FOR_PILLOW, INTERLEAVED, JOB, JPEG, PLANAR
from stoker.transforms.launch import address_of
from stoker.transforms.operations import Drawn
from stoker.transforms.program import Jobs, Program

#: Waking a thread costs about as much as writing this many bytes.
BYTES_A_THREAD = 600_000
#: Where other batches are being read too, it takes this many times more to be worth it.
AHEAD_FACTOR = 4
#: What it costs to read a pixel, and to decode one, counted in bytes written.
READ_COST, DECODE_COST = 3, 50
#: A job's first fields: its image's address, kind, height, width and channels, and its `start`.
Location = tuple[int, ...]
_WORDS = JOB.itemsize // 8
_OUT_HEIGHT, _OUT_WIDTH = map((JOB.names or ()).index, ("out_height", "out_width"))
_UNSURE = "an image's pixels would depend on the order in which torch adds floats"


class Released(Fallback):
    """The cache gave an image's memory back while it was being read."""


class ImageBatch:
    #: The cache that some images lie in, and their offsets.
    borrowed: tuple[Cache, list[int]] | None = None
    _drawn = 0

    def __init__(
        self, count: int, channels: int, resources: Resources, converts: bool = False
    ) -> None:
        """Unless it `converts`, a file of another mode is not covered."""
        self.count, self.channels, self.converts = count, channels, converts
        self.resources = resources
        # Not NumPy's, whose calls would cost more than a small image does.
        self._words: Any = (ctypes.c_int64 * (count * _WORDS))()
        self._address = ctypes.addressof(self._words)
        #: What the jobs point into, and the operations that have been drawn.
        self._kept: list[Any] = []
        #: Encoded files by their addresses.
        self._files: dict[int, NDArray[np.uint8]] = {}

    @property
    def jobs(self) -> Jobs:
        return np.frombuffer(self._words, JOB)

    @property
    def threads(self) -> int:
        """Twice a fair share, so that the last batches of an epoch don't leave cores idle."""
        return 2 * self.resources.threads // max(2, self.resources.ahead)

    def set(self, number: int, location: Location) -> None:
        self._words[number * _WORDS : number * _WORDS + len(location)] = location

    def set_pixels(
        self, number: int, data: Any, shape: Sequence[int], planar: bool = False
    ) -> None:
        """`data` is bytes or a contiguous array, and `shape` is height, width and channels."""
        if not shape[0] * shape[1]:
            raise Fallback("an image is empty")
        self._kept.append(data)
        if type(data) is bytes:  # A third of the time that NumPy takes to tell an address.
            address = int.from_bytes(ctypes.c_char_p(data), sys.byteorder)
        else:
            address = data.ctypes.data
        self.set(number, (address, PLANAR if planar else INTERLEAVED, *shape))

    def set_rows(self, images: NDArray[np.uint8], rows: Any, planar: bool = False) -> None:
        """Each image is a contiguous row of an array."""
        self._kept.append(images)
        jobs = self.jobs
        jobs["address"] = rows * images.strides[0] + images.ctypes.data
        jobs["kind"], jobs["channels"] = PLANAR if planar else INTERLEAVED, self.channels
        jobs["height"], jobs["width"] = images.shape[1:3]

    def set_encoded(self, which: list[int], contents: Sequence[NDArray[np.uint8]]) -> None:
        """Files are only checked, to be decoded when their crop is known."""
        jobs = jpeg.checked(contents, self.channels, self.converts, self.threads)
        self._files.update(zip(jobs["address"].tolist(), contents, strict=True))
        for number in np.flatnonzero(jobs["failed"]).tolist():
            job = jobs[number]
            job["width"], job["height"] = self._opened(job).size
            job["kind"], job["failed"] = FOR_PILLOW, False
        self.jobs[which] = jobs

    def draw(self, program: Program, count: int, state: torch.Tensor | None) -> None:
        """For this many more images."""
        assert self._drawn + count <= self.count
        first = self._address + self._drawn * JOB.itemsize
        self._kept.append(program.draw(first, count, state))
        self._drawn += count

    def leaves_as_it_is(self, size: tuple[int, ...]) -> bool:
        """Whether nothing was drawn for a lone image but to write it out, at this size."""
        is_same_size = size == (self._words[_OUT_HEIGHT], self._words[_OUT_WIDTH])
        return is_same_size and interpreter.only_writes(self._kept[-1])

    def drawn(self, channels: int) -> Drawn:
        """What was drawn for a lone image, as an edit to be carried out later."""
        calls = interpreter.calls_before_writing(self._kept[-1])
        return Drawn(calls, self._words[_OUT_HEIGHT], self._words[_OUT_WIDTH], channels)

    def produce(self, program: Program, lone: bool = False) -> torch.Tensor:
        """The output. A `lone` image has no axis for the batch."""
        assert self._drawn == self.count
        shape = program.form.channels, self._words[_OUT_HEIGHT], self._words[_OUT_WIDTH]
        out = self.resources.allocate(shape if lone else (self.count, *shape), program.dtype)
        size = out.nbytes
        pixels = interpreter.place(self._address, self.count, out.data_ptr(), size // self.count)
        if not pixels:
            raise Fallback("the images of a batch differ in size")
        threads = 1
        if not lone:
            work = size + pixels * (DECODE_COST if self._files else READ_COST)
            threads += work // (BYTES_A_THREAD * (AHEAD_FACTOR if self.resources.ahead else 1))
        self.render(None, threads)
        if self.borrowed and not all(map(self.borrowed[0].store.holds, self.borrowed[1])):
            raise Released("the cache gave its memory back during a read")
        if program.approximate:
            self.resources.tally[Approximate(program.level)] += self.count
        return out

    def render(self, jobs: Jobs | None, threads: int) -> None:
        """Carry out what was drawn for these copies of its jobs, or else for its own."""
        where = (self._address, self.count) if jobs is None else (address_of(jobs), len(jobs))
        threads = threads if threads == 1 else min(threads, self.threads)
        if not (launch.run(interpreter.render.address, *where, threads) or self._files):
            return
        jobs = self.jobs if jobs is None else jobs
        failed = jobs["failed"] != 0
        if count := int(np.count_nonzero((jobs["kind"] == JPEG) & ~failed)):
            self.resources.tally[Event.KERNEL_DECODE] += count
        if failed.any():
            if (jobs["kind"][failed] < JPEG).any():
                raise Fallback(_UNSURE)
            self._render_with_pillow(jobs[failed])

    def _render_with_pillow(self, jobs: Jobs) -> None:
        """It decodes, or refuses, what the JPEG kernel did not take, one image on each thread."""
        numbers = iter(range(len(jobs)))

        def work() -> None:
            for number in numbers:
                job = jobs[number]
                image, mode = self._opened(job), self._mode
                pixels = np.asarray(image if image.mode == mode else image.convert(mode))
                if pixels.shape[:2] != (job["height"], job["width"]):
                    raise Fallback("Pillow finds another size in a file than libjpeg does")
                job["address"], job["kind"] = pixels.ctypes.data, INTERLEAVED
                if launch.run(interpreter.render.address, address_of(jobs[number:]), 1, 1):
                    raise Fallback(_UNSURE)

        parallel_for(work, min(self.threads, len(jobs)))
        self.resources.tally[Event.PILLOW_DECODE] += len(jobs)

    @property
    def _mode(self) -> str:
        return "RGB" if self.channels == 3 else "L"

    def _opened(self, job: Any) -> Image.Image:
        image = Image.open(io.BytesIO(self._files[int(job["address"])].data))
        if not self.converts and (image.mode != self._mode or "transparency" in image.info):
            raise Fallback("the images differ in mode")
        return image
