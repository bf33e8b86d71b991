"""Epochs that start no process."""

from collections import deque
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cached_property
from typing import Any

from stoker.loader.engine import limits
from stoker.loader.engine.feed import Feed
from stoker.loader.engine.fetcher import Begun, Fetcher, fetches_batches
from stoker.loader.engine.hooks import Wrap
from stoker.loader.engine.seeding import Seeder
from stoker.loader.engine.settings import Settings
from stoker.loader.engine.stream import StreamFetcher
from stoker.loader.engine.work import Delivery, Job, Recipe
from stoker.loader.plan import Resources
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
