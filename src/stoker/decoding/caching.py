"""Gives a batch its images from the cache, and fills the cache with those that it lacks."""

from collections.abc import Sequence

from stoker.cache.client import Cache
from stoker.cache.store import Entry
from stoker.decoding import entries
from stoker.decoding.batch import ImageBatch
from stoker.decoding.disk_caching import DiskBatch
from stoker.decoding.drafts import NO_STEPS, Drafts, location_of, program_of
from stoker.decoding.sources import ImageFiles
from stoker.fallback import Event
from stoker.transforms.program import FirstSteps, Program


def load_kernels(program: Program, channels: int) -> None:
    for first in (NO_STEPS, program.first_steps):
        program_of(first, channels).load()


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
        if cache.disk:
            missing = DiskBatch(batch, cache, cache.disk, keys, first).fill(files, missing)
        else:
            files.load(batch, missing)
        named = [(number, key) for number in missing if (key := keys[number]) and cache.wants(key)]
        if named:
            for number, stored in _store(batch, cache, named, first):
                found[number] = stored
    offsets = []
    for number, entry in enumerate(found):
        if entry:
            assert isinstance(entry, Entry)
            address, shape = cache.store.address + entry.offset, entries.shape_of(cache, entry)
            batch.set(number, location_of(address, shape, entry.variant, first))
            offsets.append(entry.offset)
    if offsets:
        batch.borrowed = cache, offsets


def _store(
    batch: ImageBatch, cache: Cache, named: Sequence[tuple[int, bytes]], first: FirstSteps
) -> list[tuple[int, Entry]]:
    numbers, keys = [number for number, _ in named], [key for _, key in named]
    drafts = Drafts(batch, numbers, first, [cache.find(key) is not None for key in keys])
    stored = {
        place: Entry(offset, drafts.sizes[place], drafts.variants[place])
        for place, offset in enumerate(cache.reserve(keys, drafts.sizes))
        if offset is not None
    }
    if stored:
        drafts.render({place: cache.view(entry) for place, entry in stored.items()})
        cache.publish((keys[place], entry) for place, entry in stored.items())
    return [(numbers[place], entry) for place, entry in stored.items()]
