"""Serves a batch's decoded images from the cache, and fills the cache with the rest."""

from collections.abc import Sequence

import numpy as np

from stoker.cache.keys import pillow_settings
from stoker.cache.store import Cache, Entry
from stoker.decoding.batch import Batch
from stoker.decoding.sources import Source
from stoker.fallback import Event
from stoker.processes.threads import MAX_THREADS
from stoker.transforms.kernels.picture import CACHED
from stoker.transforms.program import FirstSteps, Program
from stoker.transforms.team import address_of


class Decoded:
    """Keeps an image as it is after the program's first steps, unless they make it larger."""

    def __init__(self, cache: Cache, program: Program, channels: int) -> None:
        self._cache = cache
        self._whole = _Version(FirstSteps(()), channels)
        self._shrunk = _Version(program.first_steps, channels)

    def load(self) -> None:
        self._whole.program.load()
        self._shrunk.program.load()

    def fill(self, batch: Batch, source: Source) -> int | None:
        """Give each job its image. Returns the oldest offset used, to ask the cache about later."""
        how = b"%d %b" % (batch.converts, pillow_settings())
        keys = [key and key + how for key in source.keys()]  # noqa: SIM118
        found = [self._find(key) if key else None for key in keys]
        missing = [number for number, hit in enumerate(found) if hit is None]
        if len(missing) < len(found):
            batch.tally[Event.CACHE_HIT] += len(found) - len(missing)
        if missing:
            batch.set_encoded(missing, source.read(missing))
            for number, hit in self._store(batch, [n for n in missing if keys[n]], keys):
                found[number] = hit
        hits = [number for number, hit in enumerate(found) if hit]
        if not hits:
            return None
        offset, _, height, width, *_, start = np.array([hit for hit in found if hit]).T
        jobs = batch.jobs
        jobs["address"][hits], jobs["kind"][hits] = self._cache.address + offset, CACHED
        jobs["height"][hits], jobs["width"][hits], jobs["start"][hits] = height, width, start
        jobs["failed"] = False
        return int(offset.min())

    def _find(self, key: bytes) -> tuple[int, ...] | None:
        """An entry's fields, and where in the program its image goes on."""
        if self._shrunk.start and (entry := self._cache.find(key + self._shrunk.suffix)):
            return (*entry, self._shrunk.start)
        entry = self._cache.find(key + self._whole.suffix)
        return (*entry, 0) if entry else None

    def _store(
        self, batch: Batch, which: list[int], keys: Sequence[bytes | None]
    ) -> list[tuple[int, tuple[int, ...]]]:
        if not which:
            return []
        jobs = batch.jobs[which]
        whole = jobs.copy()
        operations = [
            version.program.draw(address_of(drawn), len(drawn), None)
            for version, drawn in ((self._shrunk, jobs), (self._whole, whole))
        ]
        grows = jobs["out_height"] * jobs["out_width"] > jobs["height"] * jobs["width"]
        jobs[grows] = whole[grows]
        sizes = (jobs["out_height"] * jobs["out_width"] * jobs["channels"]).tolist()
        shapes = jobs[["out_height", "out_width", "channels"]].tolist()
        stored = [
            (place, Entry(offset, sizes[place], *shapes[place]))
            for place, offset in enumerate(self._cache.reserve(sizes))
            if offset is not None
        ]
        if not stored:
            return []
        admitted = jobs[[place for place, _ in stored]]
        admitted["out"] = [self._cache.address + entry.offset for _, entry in stored]
        batch.render(admitted, MAX_THREADS)
        del operations
        versions = [self._whole if larger else self._shrunk for larger in grows.tolist()]
        self._cache.publish(
            [((keys[which[place]] or b"") + versions[place].suffix, e) for place, e in stored]
        )
        return [(which[place], (*entry, versions[place].start)) for place, entry in stored]


class _Version:
    def __init__(self, first: FirstSteps, channels: int) -> None:
        self.program, self.start = first.program(channels), first.n_bytes
        self.suffix = b"planes %d %d" % (channels, first.variant)
