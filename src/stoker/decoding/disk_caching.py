"""Gives a batch the images that are on disk, and writes there those that are not.

Times are in seconds of the batch's share of the cores, so that reading and decoding compare.
"""

import time
from collections.abc import Sequence

import numpy as np

from stoker.cache import versions
from stoker.cache.client import Cache
from stoker.cache.disk import Disk, NewEntry
from stoker.cache.disk_files import Bytes, Hit
from stoker.cache.keys import file_part
from stoker.decoding import entries
from stoker.decoding.batch import ImageBatch
from stoker.decoding.drafts import Drafts, location_of
from stoker.decoding.entries import HEADER
from stoker.decoding.sources import MAX_BATCH_BYTES, Files, ImageFiles
from stoker.fallback import Event
from stoker.processes.threads import parallel_for
from stoker.transforms.kernels import native
from stoker.transforms.kernels.picture import JPEG, SLACK
from stoker.transforms.launch import address_of
from stoker.transforms.program import FirstSteps

#: Reads that wait for the device are made on this many threads, to keep its queue full.
COLD_THREADS = 8
#: With no cache a JPEG is decoded only where it is cropped, in about this share of the time.
CROPPED_SHARE = 0.5
#: On disk, a variant's high bits are the version of the kernels that made it.
_STEP_BITS = 39
_KERNELS = int(native.VERSION, 16) % 2**23 + 1


class DiskBatch:
    def __init__(
        self,
        batch: ImageBatch,
        cache: Cache,
        disk: Disk,
        keys: Sequence[bytes | None],
        first: FirstSteps,
    ) -> None:
        self._batch, self._cache, self._disk, self._first = batch, cache, disk, first
        self._keys = {number: key for number, key in enumerate(keys) if key}
        self._tally, self._room = batch.resources.tally, MAX_BATCH_BYTES
        self._cores = max(1, min(batch.threads, batch.count))
        #: The images that the disk has after other steps.
        self._varies: set[int] = set()

    def fill(self, files: ImageFiles, missing: list[int]) -> list[int]:
        """Give these jobs their images. Returns those that have only been given their files."""
        if not self._disk.is_slow:
            served = self._read_decoded([number for number in missing if number in self._keys])
            missing = [number for number in missing if number not in served]
        if not missing:
            return []
        start = time.perf_counter()
        slow, earlier = self._load(files, missing), files.decoding_seconds
        if not slow:  # With no copy to turn to, a hit saves the reading too.
            earlier += (time.perf_counter() - start) * self._cores
        wanted = [n for n in missing if self._cache.disk_wants(self._keys.get(n))]
        decoded, written = self._decode(wanted, earlier) if wanted else ([], [])
        copies = [NewEntry(self._copy_path(n), [slow[n]]) for n in slow if n not in written]
        self._disk.write(copies, self._tally)
        return [number for number in missing if number not in decoded]

    def _read_decoded(self, numbers: list[int]) -> set[int]:
        start, served = time.perf_counter(), set()
        hits = self._read({number: self._path(number) for number in numbers})
        if hits:
            spent = (time.perf_counter() - start) * self._cores
            self._disk.compare(spent, sum(hit.seconds for hit in hits.values()), self._tally)
        for number, hit in hits.items():
            variant = hit.variant if hit.variant in entries.WHOLE else self._first.variant
            if hit.variant == _on_disk(variant):
                self._give(number, hit.data, variant)
                entries.promote(self._cache, self._keys[number], hit, variant)
                served.add(number)
                self._tally[Event.DISK_HIT] += 1
            elif hit.variant >> _STEP_BITS == _KERNELS:
                self._varies.add(number)
        return served

    def _load(self, files: ImageFiles, numbers: list[int]) -> dict[int, Bytes]:
        """From local copies where there are some. Returns the files that are worth copying."""
        named = [number for number in numbers if number in self._keys]
        if not isinstance(files, Files) or not named or self._disk.holds_file(self._keys[named[0]]):
            files.load(self._batch, numbers)
            return {}
        copies = self._read({number: self._copy_path(number) for number in named})
        self._tally[Event.DISK_COPY] += len(copies)
        rest = [number for number in numbers if number not in copies]
        read = dict(zip(rest, files.read(rest), strict=True)) if rest else {}
        self._batch.set_encoded(
            numbers, [read[n] if n in read else copies[n].data for n in numbers]
        )
        return {n: read[n] for n in named if n in read and len(read[n]) and files.is_slow}

    def _decode(self, numbers: list[int], earlier: float) -> tuple[list[int], list[int]]:
        """Returns the images that there was memory to decode now, and those worth writing."""
        varies = [n in self._varies or self._cache.find(self._keys[n]) is not None for n in numbers]
        drafts = Drafts(self._batch, numbers, self._first, varies)
        buffers = enumerate(map(self._allocate, drafts.sizes))
        targets = {place: data for place, data in buffers if data is not None}
        if not targets:
            return [], []
        start = time.perf_counter()
        drafts.render(targets)
        seconds = (time.perf_counter() - start) * self._cores + earlier
        jobs, new = drafts.jobs[list(targets)], {}
        pixels = jobs["height"] * jobs["width"]
        for (place, data), job, share in zip(
            targets.items(), jobs, seconds * pixels / pixels.sum(), strict=True
        ):
            number, variant = numbers[place], drafts.variants[place]
            self._give(number, data, variant)
            if self._cache.wants(self._keys[number], len(data)):
                self._cache.put_parts(self._keys[number], [data], variant)
            if self._disk.pays(len(data), share):
                saved = share * (CROPPED_SHARE if job["kind"] == JPEG and not variant else 1)
                new[number] = NewEntry(self._path(number), [data], _on_disk(variant), saved)
        self._disk.write(list(new.values()), self._tally)
        return [numbers[place] for place in targets], list(new)

    def _read(self, paths: dict[int, str]) -> dict[int, Hit]:
        hits, left, disk = {}, iter(paths.items()), self._disk

        def work() -> None:
            for number, path in left:
                if hit := disk.read(path, self._tally, self._allocate):
                    hits[number] = hit

        blocks = _blocks_read()
        parallel_for(work, min(len(paths), max(self._cores, COLD_THREADS * disk.is_cold)))
        disk.is_cold = _blocks_read() > blocks
        return hits

    def _give(self, number: int, data: Bytes, variant: int) -> None:
        shape = HEADER.unpack_from(data.data)
        self._batch.set_pixels(number, data, shape)  # So that the batch keeps it.
        self._batch.set(number, location_of(address_of(data), shape, variant, self._first))

    def _allocate(self, size: int) -> Bytes | None:
        """See Note [Slack]. None once the batch holds too much."""
        if size > self._room:
            return None
        self._room -= size
        return np.empty(size + 2 * SLACK, np.uint8)[SLACK:-SLACK]

    def _path(self, number: int) -> str:
        return self._disk.path_of(self._keys[number], versions.of_pillow())

    def _copy_path(self, number: int) -> str:
        return self._disk.path_of(file_part(self._keys[number]), b"")


def _on_disk(variant: int) -> int:
    is_whole = variant in entries.WHOLE
    return variant if is_whole else _KERNELS << _STEP_BITS | variant % 2**_STEP_BITS


def _blocks_read() -> int:
    import resource  # Windows lacks it, and has no cache.

    return resource.getrusage(resource.RUSAGE_SELF).ru_inblock
