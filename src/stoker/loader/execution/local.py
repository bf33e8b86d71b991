"""Epochs that start no process."""

from collections import deque
from functools import cached_property, partial
from typing import Any

from stoker.compat import loading
from stoker.loader import limits
from stoker.loader.execution.explanation import RunReport
from stoker.loader.execution.fetcher import Begun, Fetcher, fetches_batches
from stoker.loader.execution.index_queue import IndexQueue
from stoker.loader.execution.jobs import BatchJob, Delivery, FetchSpec
from stoker.loader.execution.known_code import KnownCode, Missed
from stoker.loader.execution.observers import Wrap
from stoker.loader.execution.seeding import BatchSeeder
from stoker.loader.execution.settings import Settings
from stoker.loader.execution.stream import StreamFetcher
from stoker.processes.threads import ThreadPool
from stoker.resources import Resources


class LocalExecutor:
    """Makes batches in the calling thread."""

    def __init__(
        self, spec: FetchSpec, settings: Settings, resources: Resources, report: RunReport
    ) -> None:
        self.spec, self.settings, self._report = spec, settings, report
        self._resources = resources

    @cached_property
    def known(self) -> KnownCode:
        """Workers that persist have their own plans, so their later epochs need none here."""
        return KnownCode(self.spec, self._resources)

    @cached_property
    def wrap(self) -> Wrap:
        return self.spec.wrap(None)

    @cached_property
    def fetcher(self) -> Fetcher:
        return Fetcher(self.spec, self.known, self.wrap)

    @cached_property
    def _seeder(self) -> BatchSeeder:
        return BatchSeeder(self.spec.random_parts, self.spec.shuffled)

    def make(
        self, job: BatchJob, begun: Begun | None = None, missed: Missed | None = None
    ) -> Delivery:
        """`missed` is what the plan's reader gave for this job, if it has been tried."""
        if self.settings.workers:
            make = partial(self.fetcher.make, job, begun, missed)
            batch, info = self._seeder.standing_in(make, job.epoch_seed, job.round, job.number)
        else:
            batch, info = self.fetcher.make(job, begun, missed)
        self._report.note_plan(self.known.plan)
        return job.number, loading.pin(batch) if self.settings.pin else batch, info

    def close(self) -> None:
        if "fetcher" in vars(self):
            self.fetcher.close()


class OnDemand:
    """`num_workers=0`. Only `threads=` makes it fetch anything before it is asked for."""

    def __init__(self, queue: IndexQueue, executor: LocalExecutor) -> None:
        self._queue, self._executor = queue, executor
        self._begun: deque[tuple[BatchJob, Begun | None]] = deque()
        self._depth = depth_for_threads(executor.spec)

    def __next__(self) -> Delivery:
        while len(self._begun) < self._depth and (item := self._queue.take(self._depth > 1)):
            job = BatchJob(*item)
            self._begun.append((job, self._executor.fetcher.begin(job)))
        if not self._begun:
            raise StopIteration
        return self._executor.make(*self._begun.popleft())

    def close(self) -> None:
        self._executor.close()


def depth_for_threads(spec: FetchSpec) -> int:
    """How many batches must be under way for all threads to have a sample."""
    if spec.most_threads <= 1 or spec.stream:
        return 1
    whole = spec.batched and fetches_batches(spec.dataset)
    size = 1 if whole or not spec.batched else spec.batch_size or limits.USUAL_BATCH
    return 1 + -(-2 * spec.most_threads // size)


def background(threads: int, settings: Settings) -> ThreadPool:
    adopt = loading.device_adopter(settings.device) if settings.pin else None
    return ThreadPool(threads, "stoker-batch", adopt)


class OneStream:
    """A stream with `num_workers=0`."""

    def __init__(self, executor: LocalExecutor, number: int, state: Any) -> None:
        self._fetcher = StreamFetcher(executor.spec, executor.known, executor.wrap)
        self._fetcher.open(state)
        self._number, self._pin = number, executor.settings.pin
        self._ended = False
        #: Gives the state, which may be costly. With none, it would only keep the stream open.
        self.state = self._fetcher.state if self._fetcher.stateful else None

    def __next__(self) -> Delivery:
        if self._ended:
            raise StopIteration
        batch, info = self._fetcher.make(BatchJob(self._number, None))
        self._number += 1
        self._ended, info.worker = info.empty, 0
        info.stream_state = self.state
        return self._number - 1, loading.pin(batch) if self._pin else batch, info

    def close(self) -> None:
        self._fetcher.close()
