"""An epoch of whole batches from the plan's reader. Threads stand in for any workers."""

import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import torch

from stoker.loader.engine import bundles, limits
from stoker.loader.engine.feed import Feed
from stoker.loader.engine.fetcher import Attempts
from stoker.loader.engine.local import Kitchen, background
from stoker.loader.engine.seeding import batch_seed
from stoker.loader.engine.work import Delivery, Job, Source
from stoker.loader.rows.sampling import as_rows
from stoker.torch_private import loading


class KnownCode:
    def __init__(
        self,
        feed: Feed,
        kitchen: Kitchen,
        epoch_seed: int,
        as_arrays: bool,
        ordinary: Callable[[], Source],
    ) -> None:
        """`ordinary` takes the feed over if too many batches turn out to need the user's code."""
        read = kitchen.plan.read
        assert read is not None
        self._feed, self._kitchen, self._epoch_seed = feed, kitchen, epoch_seed
        self._as_arrays, self._pin = as_arrays, kitchen.settings.pin
        self._read, self._ahead = kitchen.wrap("batch", read), kitchen.ahead
        self._ordinary, self._attempts = ordinary, Attempts()
        self._successor: Source | None = None
        self._seeded = self._ahead > 0 and getattr(read, "draws", True)
        self._generator = torch.Generator() if self._seeded else torch.default_generator
        self._flight: deque[tuple[int, Any, Future[Any]]] = deque()
        self._pool: ThreadPoolExecutor | None = None
        is_light = getattr(read, "light", False)
        self._ready: deque[Delivery] = deque()
        #: How many batches to read at once. None until the first shows their size.
        may_bundle = is_light and as_arrays and self._ahead and not (self._seeded or self._pin)
        self._bundle: int | None = None if may_bundle else 0
        #: How long the last read took. Mere gathers start out as quick.
        self._seconds = 0.0 if is_light else float("inf")
        self._launch()

    def __next__(self) -> Delivery:
        if self._ready or (self._bundle and self._read_bundle(self._bundle)):
            self._feed.advance()
            return self._ready.popleft()
        if self._attempts.given_up and not self._flight:
            return next(self._successor or self._hand_over())
        self._feed.advance()
        self._attempts.made += 1
        if self._flight:
            number, keys, future = self._flight.popleft()
            batch = future.result()
        elif item := self._feed.take():
            number, keys = item
            batch = self._try_read(number, keys, self._generator)
        else:
            raise StopIteration
        if self._bundle is None:
            self._bundle = 0 if batch is None else bundles.bundle_size(batch)
        if self._seconds > limits.INLINE_READ_SECONDS and not self._bundle:
            self._launch()
        if batch is not None:
            return number, batch, None
        self._attempts.note_failure()
        keys = keys.tolist() if self._as_arrays else keys
        return self._kitchen.make(Job(number, keys, self._epoch_seed))

    def close(self) -> None:
        if self._pool:
            self._pool.shutdown(wait=False, cancel_futures=True)
        if self._successor:
            self._successor.close()

    def _read_bundle(self, count: int) -> bool:
        items, start = self._feed.take_many(count), time.perf_counter()
        try:
            numbers, keys = zip(*items, strict=True)
            batches = bundles.read_together(lambda rows: self._read(rows, self._generator), keys)
            self._ready += list(zip(numbers, batches, [None] * len(items), strict=True))
        except Exception:  # One at a time, they give the right data or the user's own error.
            self._feed.give_back(items)
        seconds = time.perf_counter() - start
        if len(self._ready) < 2 or seconds > len(items) * limits.INLINE_READ_SECONDS:
            self._bundle = 0
        return bool(self._ready)

    def _hand_over(self) -> Source:
        if self._pool:
            self._pool.shutdown()  # Workers may be forked next.
        if self._as_arrays:
            self._feed.unpack_arrays()
            self._as_arrays = False
        self._successor = self._ordinary()
        return self._successor

    def _launch(self) -> None:
        while self._seconds > limits.INLINE_READ_SECONDS and not self._attempts.given_up:
            if len(self._flight) >= self._ahead or not (item := self._feed.take()):
                return
            self._pool = self._pool or background(self._ahead, self._pin)
            future = self._pool.submit(self._try_read, *item, torch.Generator())
            self._flight.append((*item, future))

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
