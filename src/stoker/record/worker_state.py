"""Tracks a worker's memory growth, and which of its dataset's generators it draws from."""

from typing import Any

import psutil

from stoker.inspection.generators import fingerprint
from stoker.record import dataset_state
from stoker.record.fetch_stats import FetchStats

#: Private memory takes milliseconds to read, so that is done only where a copy could matter.
LARGE_CONTAINER = 50_000
NOTABLE_BYTES = 16 << 20
#: Memory is compared with what it was after this many batches, when buffers have been filled.
SETTLED_BATCHES = 4


class WorkerStateTracker:
    def __init__(self, dataset: Any) -> None:
        self._dataset, self._process = dataset, psutil.Process()
        self._generators = [(p, fingerprint(p.value)) for p in dataset_state.generators(dataset)]
        self._lengths = dataset_state.container_lengths(dataset)
        self._may_copy = max(self._lengths.values(), default=0) >= LARGE_CONTAINER
        self._at_start = self._memory()
        self._settled: tuple[int, int] | None = None

    def update(self, stats: FetchStats) -> None:
        batches, (resident, private) = stats.totals.batches, self._memory()
        stats.draws = [(p.name, was) for p, was in self._generators if fingerprint(p.value) != was]
        if batches >= SETTLED_BATCHES and self._settled is None:
            self._settled = batches, resident
        since, before = self._settled or (batches, resident)
        # A page that is copied was resident already.
        copied = private - self._at_start[1] - (resident - self._at_start[0])
        lengths = {}
        if resident - before > NOTABLE_BYTES:
            lengths = dataset_state.container_lengths(self._dataset)
            stats.adding_lines = dataset_state.adding_lines(self._dataset, self._lengths)
        stats.growth = [(batches - since, resident - before, copied * self._may_copy, lengths)]

    def _memory(self) -> tuple[int, int]:
        """Resident bytes that belong to no file, and private bytes."""
        info: Any = (
            self._process.memory_full_info if self._may_copy else self._process.memory_info
        )()
        return info.rss - getattr(info, "shared", 0), getattr(info, "uss", 0)
