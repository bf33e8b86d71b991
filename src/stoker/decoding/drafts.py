"""The form in which a batch's images are cached, and their rendering into it.

An image is kept as it is after the program's first steps, unless they make it larger, or the cache
has it after other steps already: then the steps vary, and only the whole image will do.
"""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from stoker.decoding import entries
from stoker.decoding.batch import ImageBatch, Location
from stoker.decoding.entries import HEADER
from stoker.transforms.kernels.picture import CACHED, CACHED_INTERLEAVED
from stoker.transforms.launch import address_of
from stoker.transforms.program import NO_STEPS, FirstSteps, Program


class Drafts:
    """Entries whose sizes are known, and which have no memory yet."""

    def __init__(
        self, batch: ImageBatch, numbers: list[int], first: FirstSteps, varies: Sequence[bool]
    ) -> None:
        jobs = batch.jobs[numbers]
        whole = jobs.copy()
        self._operations = [
            program_of(steps, batch.channels).draw(address_of(drawn), len(drawn), None)
            for steps, drawn in ((first, jobs), (NO_STEPS, whole))
        ]
        stays = jobs["out_height"] * jobs["out_width"] > jobs["height"] * jobs["width"]
        stays |= np.array(varies)
        jobs[stays] = whole[stays]
        self._batch, self.jobs = batch, jobs
        self._shapes = jobs[["out_height", "out_width", "channels"]].tolist()
        self.sizes = [HEADER.size + height * width * bands for height, width, bands in self._shapes]
        self.variants = [entries.PLANES if each else first.variant for each in stays.tolist()]

    def render(self, targets: Mapping[int, Any]) -> None:
        """Write some of them, by their places here, each to a buffer of its size."""
        for place, target in targets.items():
            HEADER.pack_into(target, 0, *self._shapes[place])
        jobs = self.jobs[list(targets)]
        jobs["out"] = [address_of(target) + HEADER.size for target in targets.values()]
        self._batch.render(jobs, len(jobs))


def location_of(address: int, shape: Sequence[int], variant: int, first: FirstSteps) -> Location:
    """For the entry at an address."""
    kind = CACHED_INTERLEAVED if variant == entries.INTERLEAVED else CACHED
    return address + HEADER.size, kind, *shape, 0 if variant in entries.WHOLE else first.n_bytes


@lru_cache(maxsize=64)
def program_of(first: FirstSteps, channels: int) -> Program:
    return first.program(channels)
