"""What changes in a worker as it works: its memory, and the generators that its dataset holds."""

from typing import Any

import psutil

from stoker.inspection.generators import fingerprint
from stoker.record import holdings
from stoker.record.work import Work

#: Private memory takes milliseconds to read, so that is done only where a copy could matter.
LARGE_CONTAINER = 50_000
NOTABLE_BYTES = 16 << 20
#: Memory is compared with what it was after this many batches, when buffers have been filled.
SETTLED_BATCHES = 4


class Changes:
    def __init__(self, dataset: Any) -> None:
        self._dataset, self._process = dataset, psutil.Process()
        self._generators = [(p, fingerprint(p.value)) for p in holdings.generators(dataset)]
        self._lengths = holdings.containers(dataset)
        self._may_copy = max(self._lengths.values(), default=0) >= LARGE_CONTAINER
        self._at_start = self._memory()
        self._settled: tuple[int, int] | None = None

    def note(self, work: Work) -> None:
        batches, (resident, private) = work.totals.batches, self._memory()
        work.draws = [[p.name, was] for p, was in self._generators if fingerprint(p.value) != was]
        if batches >= SETTLED_BATCHES and self._settled is None:
            self._settled = batches, resident
        since, before = self._settled or (batches, resident)
        # A page that is copied was resident already.
        copied = private - self._at_start[1] - (resident - self._at_start[0])
        lengths = {}
        if resident - before > NOTABLE_BYTES:
            lengths = holdings.containers(self._dataset)
            work.adding_lines = holdings.adding_lines(self._dataset, self._lengths)
        work.growth = [[batches - since, resident - before, copied * self._may_copy, lengths]]

    def _memory(self) -> tuple[int, int]:
        """Resident bytes that belong to no file, and private bytes."""
        info: Any = (
            self._process.memory_full_info if self._may_copy else self._process.memory_info
        )()
        return info.rss - getattr(info, "shared", 0), getattr(info, "uss", 0)
