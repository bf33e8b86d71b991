"""Times the making of batches, wherever that happens: the main process, a thread or a worker."""

import math
import operator
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from contextlib import suppress
from functools import partial
from heapq import nlargest
from itertools import starmap
from pathlib import Path
from time import perf_counter
from typing import Any

from stoker import clocks
from stoker.inspection.generators import GLOBAL_GENERATORS, same_state, state_of
from stoker.inspection.sample_paths import sample_path
from stoker.record import contents, dataset_state, stacks
from stoker.record.fetch_stats import MAX_SLOWEST, MAX_SPANS, FetchStats, StackSeconds
from stoker.record.safety import never_raises
from stoker.record.stack_sampler import stack_sampler
from stoker.record.worker import WorkerReporter
from stoker.redaction import redact

#: Probing a batch in depth costs about 30 µs. Cheap batches take turns, to keep that under 1%.
PROBE_EVERY_SECONDS = 0.004
#: A prime, so that the turns don't fall in step with an epoch.
MAX_STRIDE = 17
#: Timing one sample costs 0.5 µs.
MIN_SAMPLE_SECONDS = 50e-6
#: These are always probed in depth.
FIRST_BATCHES = 2
#: Blocked stacks are sampled in the first batch, and later if this share of the time is blocked.
MIN_BLOCKED_SHARE = 0.05
#: This file in the loader's folder tells its workers that the first epoch is over.
_LATER_MARK = "later"


class _FetchState(threading.local):
    """One thread's fetch."""

    dataset: Any = None
    start: clocks.Reading | None = None
    #: Not None if this batch is to be measured.
    bytes_before: int | None = None
    sampled: StackSeconds
    countdown = 0
    #: Generators and their states, during a first batch.
    states: Sequence[tuple[Any, Any]] = ()


class Probe:
    """One for each loader. A copy that reaches a worker reports back through `folder`."""

    def __init__(self, folder: Path, pid: int | None = None) -> None:
        self.folder = folder
        self.stats = FetchStats(libraries=stacks.load_adapters())
        self.is_on = True
        self._pid = os.getpid() if pid is None else pid
        self._fetch = _FetchState()
        self._reporter: WorkerReporter | None = None
        self._slow_enough = 0.0
        self._next_measurement = 0
        self._later_mark, self._has_ended_epoch = str(folder / _LATER_MARK), False
        self._lengths: dict[int, int] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Probe, (self.folder, -1)

    @never_raises
    def attach(self) -> None:
        """Start afresh in a worker. The first fetch there does it, unless it is done earlier."""
        Probe.__init__(self, self.folder)
        try:
            self._reporter = WorkerReporter(self.folder, self.stats)
        except FileNotFoundError:  # The profile has ended.
            self.is_on = False

    def end_epoch(self) -> None:
        if not self._has_ended_epoch:
            self._has_ended_epoch = True
            with suppress(OSError):  # The profile has ended.
                Path(self._later_mark).touch()

    def fetch(self, dataset: Any, make: Callable[..., Any], *args: Any) -> Any:
        """Return `make(*args)`, which makes one batch of `dataset`."""
        if self._pid != os.getpid():
            self.attach()
        if not self.is_on:
            return make(*args)
        start = self._begin(dataset)
        try:
            batch = stacks.call_fetch(make, args)
        except BaseException:
            self._end(None, None)
            raise
        self._end(start, batch)
        return batch

    def each(self, keys: Iterable[Any]) -> Iterable[Any]:
        """`keys`, to be fetched one by one, and timed if the samples are slow enough."""
        totals = self.stats.totals
        if not self.is_on or not isinstance(keys, Sized):
            return keys
        if totals.wall < MIN_SAMPLE_SECONDS * self._rows(keys) * (totals.batches - FIRST_BATCHES):
            return keys
        return self._timed(keys)

    def observe(self, worker_id: int | None, dataset: Any) -> Callable[..., Any]:
        """The observer for stoker's own loader."""
        if worker_id is not None:
            self.attach()

        def sample(fetch: Callable[[Any], Any], key: Any) -> Any:
            (made,) = map(fetch, self.each([key]))
            return made

        def collate(function: Any, samples: Any, inner: Any) -> Any:
            return self.collate(lambda given: function(given, inner), samples)

        def wrap(stage: str, function: Callable[..., Any]) -> Callable[..., Any]:
            if stage == "batch":
                return partial(self.fetch, dataset, function)
            wrapper: Any = {"sample": sample, "collate": collate}.get(stage)
            return partial(wrapper, function) if wrapper else function

        return wrap

    collate = staticmethod(stacks.call_collate)

    def _rows(self, keys: Sized) -> float:
        totals = self.stats.totals
        return max(len(keys), totals.rows / (totals.weighed or 1))

    def _timed(self, keys: Iterable[Any]) -> Iterator[Any]:
        counts, seconds, reporter = (
            self.stats.sample_counts,
            self.stats.sample_seconds,
            self._reporter,
        )
        # A process's first sample pays for lazy imports and for opening files.
        is_first = not self.stats.totals.batches
        slow = []
        for key in keys:
            if reporter:
                reporter.set_sample(key)
            start = perf_counter()
            yield key
            spent = perf_counter() - start
            if is_first:
                is_first = False
                continue
            size = int(spent * 1e6).bit_length()
            counts[size] += 1
            seconds[size] += spent
            if spent > self._slow_enough:
                slow.append((spent, key))
        if reporter:
            reporter.set_sample(None)
        if slow:
            self._note_slow(slow)

    @never_raises
    def _note_slow(self, samples: list[tuple[float, Any]]) -> None:
        dataset, kept = self._fetch.dataset, nlargest(MAX_SLOWEST, samples, operator.itemgetter(0))
        self.stats.add_slow(
            [(spent, _name(key), sample_path(dataset, key, self._lengths)) for spent, key in kept]
        )
        slowest = self.stats.slowest
        # The threshold stays above the quickest sample kept, so that few samples come here.
        self._slow_enough = 1.1 * slowest[-1][0] if len(slowest) == MAX_SLOWEST else 0.0

    @never_raises
    def _begin(self, dataset: Any) -> float:
        fetch = self._fetch
        fetch.dataset = dataset
        if self._reporter:
            self._reporter.begin_batch()
        if self.stats.is_random is None:
            # A worker's reporter watches the dataset's own generators.
            held = [] if self._reporter else dataset_state.generators(dataset)
            generators = *GLOBAL_GENERATORS, *(part.value for part in held)
            fetch.states = [(generator, state_of(generator)) for generator in generators]
        fetch.countdown -= 1
        if fetch.countdown <= 0:
            self._begin_in_depth(fetch)
        return perf_counter()

    def _begin_in_depth(self, fetch: _FetchState) -> None:
        totals = self.stats.totals
        blocked = totals.probed_wall - totals.cpu - totals.queued
        blocks = not totals.probed or blocked > MIN_BLOCKED_SHARE * totals.probed_wall
        is_due = totals.probed >= self._next_measurement
        fetch.bytes_before = (clocks.bytes_read() or 0) if is_due else None
        if self.stats.later is None and os.path.exists(self._later_mark):
            self.stats.later = FetchStats()
        fetch.sampled = stack_sampler.start(self.stats, blocks)
        fetch.start = clocks.read()

    @never_raises
    def _end(self, start: float | None, batch: Any) -> None:
        """`start` is None if the fetch raised."""
        end, fetch, stats = perf_counter(), self._fetch, self.stats
        fetch.dataset = None
        if fetch.start is not None:
            self._end_in_depth(fetch, fetch.start, batch, start is not None)
        if fetch.states:
            stats.is_random, fetch.states = not all(starmap(same_state, fetch.states)), ()
        if start is not None:
            totals = stats.totals
            if not totals.batches:
                totals.first_batches, totals.first_wall = 1, end - start
            totals.batches += 1
            totals.wall += end - start
            if len(stats.spans) < MAX_SPANS:
                stats.spans.append((self._reporter.id if self._reporter else None, start, end))
        if self._reporter and not self._reporter.end_batch(end):
            self.is_on = False

    def _end_in_depth(
        self, fetch: _FetchState, start: clocks.Reading, batch: Any, made: bool
    ) -> None:
        fetch.start = None
        stack_sampler.stop()
        spent, totals = clocks.read().since(start), self.stats.totals
        totals.probed += made
        if made and totals.batches == 1:  # The first also paid for imports and for compiling.
            self.stats.forget_probed()
        self.stats.add_probed(spent, fetch.sampled)
        if made and totals.batches and (later := self.stats.later):
            later.totals.probed += 1
            later.add_probed(spent, fetch.sampled)
        if made and fetch.bytes_before is not None:
            # The first batch also reads the modules that it imports.
            first, self._next_measurement = not totals.batches, 4 * totals.batches
            totals.read_bytes += 0 if first else (clocks.bytes_read() or 0) - fetch.bytes_before
            contents.measure_batch(batch, totals)
            self.stats.libraries = stacks.load_adapters()  # A fetch may have imported one.
        if totals.batches >= FIRST_BATCHES:
            stride = math.ceil(PROBE_EVERY_SECONDS * totals.batches / totals.wall)
            fetch.countdown = min(stride, MAX_STRIDE)


def _name(key: Any) -> int | str:
    try:
        return operator.index(key)
    except TypeError:
        return redact(str(key))[:200]
