"""A batch of images on its way through a program."""

import io
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from stoker.loader.helpers import together
from stoker.loader.images import team
from stoker.loader.images.kernels import interpreter, jpeg
from stoker.loader.images.kernels.picture import INTERLEAVED, JOB, JPEG
from stoker.loader.images.program import Jobs, Program, Unusual
from stoker.loader.images.team import address_of
from stoker.loader.plan import Resources

#: Waking a thread costs about as much as writing this many bytes.
BYTES_A_THREAD = 600_000
#: Where other batches are being read too, it takes this many times more to be worth it.
AHEAD_FACTOR = 4


class Batch:
    def __init__(self, count: int, channels: int, resources: Resources, converts: bool) -> None:
        """Unless it `converts`, a file of another mode is unusual."""
        self.converts = converts
        self.jobs: Jobs = np.zeros(count, JOB)
        self.jobs["channels"] = channels
        self._mode = "RGB" if channels == 3 else "L"
        # Twice a fair share, so that the last batches of an epoch don't leave cores idle.
        self._threads = 2 * resources.threads // max(2, resources.ahead)
        self._allocate = resources.allocate
        self._bytes_a_thread = BYTES_A_THREAD * (AHEAD_FACTOR if resources.ahead else 1)
        #: What the jobs' addresses point into, by address.
        self._memory: dict[int, NDArray[np.uint8]] = {}

    def set_encoded(self, which: list[int], contents: Sequence[NDArray[np.uint8]]) -> None:
        """Plain JPEGs are only checked, to be decoded when their crop is known."""
        jobs = self.jobs[which]
        jobs["address"] = [self.keep(content) for content in contents]
        jobs["size"], jobs["kind"], jobs["failed"] = list(map(len, contents)), JPEG, True
        if (decoder := jpeg.decoder()) is not None:
            jobs["decoder"] = address_of(decoder)
            team.run(int(decoder[0]), address_of(jobs), len(jobs), self._threads)
            if not self.converts:
                jobs["failed"] |= jobs["components"] != jobs["channels"]
            jobs["failed"] |= jobs["height"] * jobs["width"] > (Image.MAX_IMAGE_PIXELS or 2**62)
        self._decode_failed(jobs)
        self.jobs[which] = jobs

    def produce(self, program: Program, state: torch.Tensor | None) -> torch.Tensor:
        jobs = self.jobs
        operations = program.draw(address_of(jobs), len(jobs), state)
        heights, widths = jobs["out_height"], jobs["out_width"]
        if (heights != heights[0]).any() or (widths != widths[0]).any():
            raise Unusual
        shape = (len(jobs), program.form.channels, int(heights[0]), int(widths[0]))
        out = self._allocate(shape, program.dtype)
        jobs["out"] = np.arange(
            out.data_ptr(), out.data_ptr() + out.nbytes, out.nbytes // len(jobs)
        )
        source_bytes = int(jobs["height"] @ jobs["width"]) * (50 if self._memory else 3)
        self.render(jobs, 1 + (out.nbytes + source_bytes) // self._bytes_a_thread)
        del operations
        return out

    def render(self, jobs: Jobs, threads: int) -> None:
        team.run(
            interpreter.render.address, address_of(jobs), len(jobs), min(threads, self._threads)
        )
        if jobs["failed"].any():
            again = jobs[jobs["failed"] != 0]
            sizes = again[["height", "width"]].tolist()
            self._decode_failed(again)
            if again[["height", "width"]].tolist() != sizes:
                raise Unusual
            self.render(again, threads)

    def _decode_failed(self, jobs: Jobs) -> None:
        """Pillow decodes, or refuses, whatever the JPEG kernel did not take."""
        pending = np.flatnonzero(jobs["failed"]).tolist()
        pile = iter(pending)

        def work() -> None:
            for number in pile:
                job = jobs[number]
                image = Image.open(io.BytesIO(self._memory[job["address"]]))  # type: ignore[arg-type]
                if not self.converts and (image.mode != self._mode or "transparency" in image.info):
                    raise Unusual
                pixels = np.asarray(
                    image if image.mode == self._mode else image.convert(self._mode)
                )
                job["address"], job["kind"], job["failed"] = self.keep(pixels), INTERLEAVED, False
                job["height"], job["width"] = pixels.shape[:2]

        together(work, min(self._threads, len(pending)))

    def keep(self, array: NDArray[Any]) -> int:
        """The address of an array, which then lives as long as the batch."""
        address = array.ctypes.data
        self._memory[address] = array
        return address
