"""A batch of images on its way through a program."""

import io
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from stoker.decoding import jpeg
from stoker.fallback import Approximate, Event, Fallback
from stoker.processes.threads import together
from stoker.resources import Resources
from stoker.transforms import team
from stoker.transforms.kernels import interpreter
from stoker.transforms.kernels.picture import FOR_PILLOW, INTERLEAVED, JOB, JPEG
from stoker.transforms.program import Jobs, Program
from stoker.transforms.team import address_of

#: Waking a thread costs about as much as writing this many bytes.
BYTES_A_THREAD = 600_000
#: Where other batches are being read too, it takes this many times more to be worth it.
AHEAD_FACTOR = 4
UNSURE = "an image's pixels would depend on the order in which torch adds floats"


class Batch:
    def __init__(self, count: int, channels: int, resources: Resources, converts: bool) -> None:
        """Unless it `converts`, a file of another mode is unusual."""
        self.converts = converts
        self.jobs: Jobs = np.zeros(count, JOB)
        self.jobs["channels"] = channels
        self._mode = "RGB" if channels == 3 else "L"
        # Twice a fair share, so that the last batches of an epoch don't leave cores idle.
        self._threads = 2 * resources.threads // max(2, resources.ahead)
        self._allocate, self.tally = resources.allocate, resources.tally
        #: What has been drawn, and for how many jobs.
        self._operations: list[Any] = []
        self._drawn = 0
        self._bytes_a_thread = BYTES_A_THREAD * (AHEAD_FACTOR if resources.ahead else 1)
        #: What the jobs' addresses point into, by address.
        self._memory: dict[int, NDArray[np.uint8]] = {}
        #: Files that Pillow has opened and not yet decoded, likewise.
        self._headers: dict[int, Image.Image] = {}

    def set_encoded(self, which: list[int], contents: Sequence[NDArray[np.uint8]]) -> None:
        """Files are only checked, to be decoded when their crop is known."""
        jobs = self.jobs[which]
        jobs["address"] = [self.keep(content) for content in contents]
        jobs["size"], jobs["kind"], jobs["failed"] = list(map(len, contents)), JPEG, True
        if (decoder := jpeg.decoder()) is not None:
            jobs["decoder"] = address_of(decoder)
            team.run(int(decoder[0]), address_of(jobs), len(jobs), self._threads)
            if not self.converts:
                jobs["failed"] |= jobs["components"] != jobs["channels"]
            jobs["failed"] |= jobs["height"] * jobs["width"] > (Image.MAX_IMAGE_PIXELS or 2**62)
        for number in np.flatnonzero(jobs["failed"]).tolist():
            job = jobs[number]
            image = self._headers[int(job["address"])] = self._opened(job)
            job["kind"], job["failed"], (job["width"], job["height"]) = (
                FOR_PILLOW,
                False,
                image.size,
            )
        self.jobs[which] = jobs

    def draw(self, program: Program, count: int, state: torch.Tensor | None) -> None:
        """For this many more images."""
        first = address_of(self.jobs) + self._drawn * JOB.itemsize
        assert self._drawn + count <= len(self.jobs)
        self._operations.append(program.draw(first, count, state))
        self._drawn += count

    def produce(self, program: Program) -> torch.Tensor:
        jobs = self.jobs
        assert self._drawn == len(jobs)
        heights, widths = jobs["out_height"], jobs["out_width"]
        if (heights != heights[0]).any() or (widths != widths[0]).any():
            raise Fallback("the images of a batch differ in size")
        shape = (len(jobs), program.form.channels, int(heights[0]), int(widths[0]))
        out = self._allocate(shape, program.dtype)
        jobs["out"] = np.arange(
            out.data_ptr(), out.data_ptr() + out.nbytes, out.nbytes // len(jobs)
        )
        source_bytes = int(jobs["height"] @ jobs["width"]) * (50 if self._memory else 3)
        self.render(jobs, 1 + (out.nbytes + source_bytes) // self._bytes_a_thread)
        if program.approximate:
            self.tally[Approximate(program.level)] += len(jobs)
        return out

    def render(self, jobs: Jobs, threads: int) -> None:
        threads = min(threads, self._threads)
        team.run(interpreter.render.address, address_of(jobs), len(jobs), threads)
        failed = jobs["failed"] != 0
        if self._memory and (count := int(np.count_nonzero((jobs["kind"] == JPEG) & ~failed))):
            self.tally[Event.KERNEL_DECODE] += count
        if failed.any():
            if (jobs["kind"][failed] < JPEG).any():
                raise Fallback(UNSURE)
            self._render_with_pillow(jobs[failed])

    def _render_with_pillow(self, jobs: Jobs) -> None:
        """It decodes, or refuses, what the JPEG kernel did not take, one image on each thread."""
        pile = iter(range(len(jobs)))

        def work() -> None:
            for number in pile:
                job = jobs[number]
                image = self._opened(job)
                pixels = np.asarray(
                    image if image.mode == self._mode else image.convert(self._mode)
                )
                if pixels.shape[:2] != (job["height"], job["width"]):
                    raise Fallback("Pillow finds another size in a file than libjpeg does")
                job["address"], job["kind"] = pixels.ctypes.data, INTERLEAVED
                team.run(interpreter.render.address, address_of(jobs[number:]), 1, 1)

        together(work, min(self._threads, len(jobs)))
        self.tally[Event.PILLOW_DECODE] += len(jobs)
        if jobs["failed"].any():
            raise Fallback(UNSURE)

    def _opened(self, job: Any) -> Image.Image:
        address = int(job["address"])
        image = self._headers.pop(address, None) or Image.open(io.BytesIO(self._memory[address]))  # type: ignore[arg-type]
        if not self.converts and (image.mode != self._mode or "transparency" in image.info):
            raise Fallback("the images differ in mode")
        return image

    def keep(self, array: NDArray[Any]) -> int:
        """The address of an array, which then lives as long as the batch."""
        address = array.ctypes.data
        self._memory[address] = array
        return address
