"""Tracks a worker's growth in memory and open files, and which generators it draws from."""

import sys
from typing import Any

import psutil

from stoker.inspection.generators import fingerprint
from stoker.record import dataset_state
from stoker.record.fetch_schema import WorkerGrowth
from stoker.record.fetch_stats import FetchStats

#: Private memory takes milliseconds to read, so that is done only where a copy could matter.
LARGE_CONTAINER = 50_000
NOTABLE_BYTES, NOTABLE_FILES = 16 << 20, 16
#: Memory is compared with what it was after this many batches, when buffers have been filled.
SETTLED_BATCHES = 4
#: Memory is read again once the batches have grown by this factor.
MARK_SPACING = 1.2


class WorkerStateTracker:
    def __init__(self, dataset: Any) -> None:
        self._dataset, self._process = dataset, psutil.Process()
        self._generators = [(p, fingerprint(p.value)) for p in dataset_state.generators(dataset)]
        self._lengths = dataset_state.container_lengths(dataset)
        self._may_copy = max(self._lengths.values(), default=0) >= LARGE_CONTAINER
        self._at_start, self._descriptors = self._memory(), self._count_descriptors()
        #: Batches, and the resident bytes by then.
        self._marks: list[tuple[int, int]] = []

    def mark(self, batches: int) -> None:
        if batches >= (self._marks[-1][0] * MARK_SPACING if self._marks else SETTLED_BATCHES):
            self._marks.append((batches, _anonymous(self._process.memory_info())))

    def update(self, stats: FetchStats) -> None:
        batches, (resident, private) = stats.totals.batches, self._memory()
        drawn = [(part, was) for part, was in self._generators if fingerprint(part.value) != was]
        stats.draws = [(part.name, was) for part, was in drawn]
        for part, _ in drawn[:1] if not stats.reseeding else ():
            stats.reseeding[part.name] = dataset_state.reseeding(self._dataset, part)
        since, before = self._marks[0] if self._marks else (batches, resident)
        # A page that is copied was resident already.
        copied = private - self._at_start[1] - (resident - self._at_start[0])
        lengths, files = {}, self._new_files()
        if resident - before > NOTABLE_BYTES or files > NOTABLE_FILES:
            lengths = dataset_state.note_growth(self._dataset, self._lengths, stats)
        marks = [*self._marks, (batches, resident)]
        growth = batches - since, resident - before, copied * self._may_copy
        stats.growth = [WorkerGrowth(*growth, lengths, marks, files)]

    def _memory(self) -> tuple[int, int]:
        """Resident bytes that belong to no file, and private bytes."""
        info: Any = (
            self._process.memory_full_info if self._may_copy else self._process.memory_info
        )()
        return _anonymous(info), getattr(info, "uss", 0)

    def _count_descriptors(self) -> int:
        return self._process.num_fds() if sys.platform != "win32" else 0

    def _new_files(self) -> int:
        """Batches on their way hold descriptors too, of shared memory. They don't count."""
        if (added := self._count_descriptors() - self._descriptors) <= NOTABLE_FILES:
            return 0
        paths = (file.path for file in self._process.open_files())
        return min(added, sum(not path.startswith("/dev/shm") for path in paths))


def _anonymous(info: Any) -> int:
    return int(info.rss - getattr(info, "shared", 0))
