"""Epochs that start no process."""

import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from functools import cached_property
from typing import Any

import torch

from stoker.loader.engine import limits
from stoker.loader.engine.feed import Feed
from stoker.loader.engine.fetcher import Attempts, Begun, Fetcher, fetches_batches
from stoker.loader.engine.hooks import Wrap
from stoker.loader.engine.seeding import Seeder, batch_seed
from stoker.loader.engine.settings import Settings
from stoker.loader.engine.stream import StreamFetcher
from stoker.loader.engine.work import Delivery, Job, Recipe, Source
from stoker.loader.plan import Resources
from stoker.loader.rows.sampling import as_rows
from stoker.randomness import preserved
from stoker.torch_private import loading


class Kitchen:
    """Runs the user's code in the calling thread."""

    def __init__(self, recipe: Recipe, settings: Settings, resources: Resources) -> None:
        self.recipe, self.settings, self.plan = recipe, settings, recipe.plan(resources)
        self.allocate, self.ahead = resources.allocate, resources.ahead

    @property
    def needs_processes(self) -> bool:
        """A `worker_init_fn` must run, and only a process can be timed out."""
        asked = self.recipe.worker_init_fn is not None or self.settings.timeout > 0
        return asked and self.settings.workers > 0

    @property
    def reads_here(self) -> bool:
        return self.plan.read is not None and not self.needs_processes

    @cached_property
    def wrap(self) -> Wrap:
        return self.recipe.wrap(None)

    @cached_property
    def fetcher(self) -> Fetcher:
        return Fetcher(self.recipe, replace(self.plan, read=None), self.allocate, self.wrap)

    @cached_property
    def _seeder(self) -> Seeder:
        return Seeder(self.recipe.random_parts, self.recipe.shuffled)

    def make(self, job: Job, begun: Begun | None = None) -> Delivery:
        if self.settings.workers:
            # Stand in for a worker: the same draws, and none from the caller's generators.
            with preserved(*self._seeder.held):
                self._seeder.seed(job.epoch_seed, job.number)
                batch, receipt = self.fetcher.make(job, begun)
        else:
            batch, receipt = self.fetcher.make(job, begun)
        return job.number, loading.pin(batch) if self.settings.pin else batch, receipt


class OnDemand:
    """`num_workers=0`. Only `threads=` makes it fetch anything before it is asked for."""

    def __init__(self, feed: Feed, kitchen: Kitchen) -> None:
        self._feed, self._kitchen = feed, kitchen
        self._begun: deque[tuple[Job, Begun | None]] = deque()
        self._depth = depth_for_threads(kitchen.recipe)

    def __next__(self) -> Delivery:
        self._feed.advance()
        while len(self._begun) < self._depth and (item := self._feed.take()):
            job = Job(*item)
            self._begun.append((job, self._kitchen.fetcher.begin(job)))
        if not self._begun:
            raise StopIteration
        return self._kitchen.make(*self._begun.popleft())

    def close(self) -> None:
        self._kitchen.fetcher.close()


def depth_for_threads(recipe: Recipe) -> int:
    """How many batches must be under way for all threads to have a sample."""
    if recipe.most_threads <= 1 or recipe.stream:
        return 1
    whole = recipe.batched and fetches_batches(recipe.dataset)
    size = 1 if whole or not recipe.batched else recipe.batch_size or limits.USUAL_BATCH
    return 1 + -(-2 * recipe.most_threads // size)


class KnownCode:
    """Whole batches from the plan's reader. With workers asked for, threads stand in for them."""

    def __init__(
        self,
        feed: Feed,
        kitchen: Kitchen,
        epoch_seed: int,
        as_arrays: bool,
        ordinary: Callable[[], Source],
    ) -> None:
        """`ordinary` takes the feed over if too many batches turn out to need the user's code."""
        assert kitchen.plan.read is not None
        self._ordinary, self._attempts = ordinary, Attempts()
        self._successor: Source | None = None
        self._feed, self._kitchen, self._epoch_seed = feed, kitchen, epoch_seed
        self._as_arrays, self._pin = as_arrays, kitchen.settings.pin
        self._read = kitchen.wrap("batch", kitchen.plan.read)
        self._ahead = kitchen.ahead
        self._seeded = self._ahead > 0 and getattr(kitchen.plan.read, "draws", True)
        self._generator = torch.Generator() if self._seeded else torch.default_generator
        self._flight: deque[tuple[int, Any, Future[Any]]] = deque()
        self._pool: ThreadPoolExecutor | None = None
        #: How long the last read took. Mere gathers start out as quick.
        self._seconds = 0.0 if getattr(kitchen.plan.read, "light", False) else float("inf")
        if self._seconds:
            self._launch()

    def __next__(self) -> Delivery:
        attempts = self._attempts
        if attempts.given_up and not self._flight:
            return next(self._successor or self._hand_over())
        self._feed.advance()
        attempts.made += 1
        if self._flight:
            number, keys, future = self._flight.popleft()
            batch = future.result()
        elif item := self._feed.take():
            number, keys = item
            batch = self._try_read(number, keys, self._generator)
        else:
            raise StopIteration
        if self._seconds > limits.INLINE_READ_SECONDS:
            self._launch()
        if batch is not None:
            return number, batch, None
        attempts.note_failure()
        keys = keys.tolist() if self._as_arrays else keys
        return self._kitchen.make(Job(number, keys, self._epoch_seed))

    def close(self) -> None:
        if self._pool:
            self._pool.shutdown(wait=False, cancel_futures=True)
        if self._successor:
            self._successor.close()

    def _hand_over(self) -> Source:
        if self._pool:
            self._pool.shutdown()  # Workers may be forked next.
        if self._as_arrays:
            self._feed.unpack_arrays()
            self._as_arrays = False
        self._successor = self._ordinary()
        return self._successor

    def _launch(self) -> None:
        while self._ahead and not self._attempts.given_up:
            if len(self._flight) >= self._ahead or not (item := self._feed.take()):
                return
            self._pool = self._pool or background(self._ahead, self._pin)
            self._flight.append(
                (*item, self._pool.submit(self._try_read, *item, torch.Generator()))
            )

    def _try_read(self, number: int, keys: Any, generator: torch.Generator) -> Any:
        """The batch, or None if it takes the ordinary way, which raises the user's own error."""
        rows = keys if self._as_arrays else as_rows(keys)
        if rows is None:
            return None
        if self._seeded:
            generator.manual_seed(batch_seed(self._epoch_seed, number))
        start = time.perf_counter()
        try:
            batch = self._read(rows, generator)
        except Exception:
            return None
        if self._pin:
            batch = loading.pin(batch)
        self._seconds = time.perf_counter() - start
        return batch


def background(threads: int, pin: bool) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads, "stoker-batch", loading.device_adopter() if pin else None)


class OneStream:
    """A stream with `num_workers=0`."""

    def __init__(self, kitchen: Kitchen, number: int, state: Any) -> None:
        self._fetcher = StreamFetcher(kitchen.recipe, kitchen.plan, kitchen.allocate, kitchen.wrap)
        self._fetcher.open(state)
        self._number, self._pin = number, kitchen.settings.pin
        self._ended = False

    def __next__(self) -> Delivery:
        if self._ended:
            raise StopIteration
        batch, receipt = self._fetcher.make(Job(self._number, None))
        self._number += 1
        self._ended, receipt.reader = receipt.empty, 0
        if self._fetcher.stateful:  # Otherwise it would only keep the stream open after a `break`.
            receipt.stream_state = self._fetcher.state  # It may be costly, so it waits to be asked.
        return self._number - 1, loading.pin(batch) if self._pin else batch, receipt

    def close(self) -> None:
        pass
