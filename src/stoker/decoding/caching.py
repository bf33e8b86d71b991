"""Gives a batch its images from the cache, and fills the cache with those that it lacks.

An image is kept as it is after the program's first steps, unless they make it larger, or the cache
has it after other steps already: then the steps vary, and only the whole image will do.
"""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from stoker.cache.client import Cache
from stoker.cache.store import Entry
from stoker.decoding import entries
from stoker.decoding.batch import ImageBatch
from stoker.decoding.entries import HEADER
from stoker.decoding.sources import ImageFiles
from stoker.fallback import Event
from stoker.transforms.kernels.picture import CACHED, CACHED_INTERLEAVED
from stoker.transforms.program import FirstSteps, Program
from stoker.transforms.team import address_of

_NO_STEPS = FirstSteps(())


def load_kernels(program: Program, channels: int) -> None:
    for first in (_NO_STEPS, program.first_steps):
        _program_of(first, channels).load()


def fill(batch: ImageBatch, files: ImageFiles, program: Program) -> None:
    cache, first = batch.resources.cache, program.first_steps
    if cache is None:
        return files.load(batch, list(range(batch.count)))
    keys, usable = files.keys(), (first.variant, *entries.WHOLE)
    found = [key and cache.find(key, usable) for key in keys]
    missing = [number for number, entry in enumerate(found) if not entry]
    if len(missing) < len(found):
        batch.resources.tally[Event.CACHE_HIT] += len(found) - len(missing)
    if missing:
        files.load(batch, missing)
        named = [(number, key) for number in missing if (key := keys[number]) and cache.wants(key)]
        if named:
            for number, stored in _store(batch, cache, named, first):
                found[number] = stored
    offsets = []
    for number, entry in enumerate(found):
        if entry:
            assert isinstance(entry, Entry)
            kind = CACHED_INTERLEAVED if entry.variant == entries.INTERLEAVED else CACHED
            start = 0 if entry.variant in entries.WHOLE else first.n_bytes
            address = cache.store.address + entry.offset + HEADER.size
            batch.set(number, (address, kind, *entries.shape_of(cache, entry), start))
            offsets.append(entry.offset)
    if offsets:
        batch.borrowed = cache, offsets


def _store(
    batch: ImageBatch, cache: Cache, named: Sequence[tuple[int, bytes]], first: FirstSteps
) -> list[tuple[int, Entry]]:
    jobs = batch.jobs[[number for number, _ in named]]
    whole = jobs.copy()
    operations = [
        _program_of(steps, batch.channels).draw(address_of(drawn), len(drawn), None)
        for steps, drawn in ((first, jobs), (_NO_STEPS, whole))
    ]
    stays = jobs["out_height"] * jobs["out_width"] > jobs["height"] * jobs["width"]
    stays |= np.array([cache.find(key) is not None for _, key in named])
    jobs[stays] = whole[stays]
    shapes = jobs[["out_height", "out_width", "channels"]].tolist()
    sizes = [HEADER.size + height * width * channels for height, width, channels in shapes]
    stored = {
        place: Entry(offset, sizes[place], entries.PLANES if stays[place] else first.variant)
        for place, offset in enumerate(cache.reserve([key for _, key in named], sizes))
        if offset is not None
    }
    if stored:
        for place, entry in stored.items():
            HEADER.pack_into(cache.view(entry), 0, *shapes[place])
        admitted = jobs[list(stored)]
        admitted["out"] = [
            cache.store.address + entry.offset + HEADER.size for entry in stored.values()
        ]
        batch.render(admitted, len(admitted))
        cache.publish((named[place][1], entry) for place, entry in stored.items())
    del operations
    return [(named[place][0], entry) for place, entry in stored.items()]


@lru_cache(maxsize=64)
def _program_of(first: FirstSteps, channels: int) -> Program:
    return first.program(channels)
