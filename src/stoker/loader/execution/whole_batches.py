"""Epochs of known code in the main process."""

import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

import torch

from stoker.compat import loading
from stoker.fallback import Event
from stoker.loader import limits
from stoker.loader.execution.bundles import Bundles
from stoker.loader.execution.index_queue import IndexQueue
from stoker.loader.execution.jobs import BatchJob, BatchSource, Delivery
from stoker.loader.execution.known_code import Missed
from stoker.loader.execution.local import LocalExecutor, background
from stoker.loader.execution.seeding import batch_seed
from stoker.processes.threads import ThreadPool
from stoker.reading import waits

_WHOLE = Event.WHOLE_BATCH


class WholeBatches:
    """`num_workers=0`: each batch is read when it is asked for."""

    def __init__(self, queue: IndexQueue, executor: LocalExecutor) -> None:
        self._queue, self._executor, self._known = queue, executor, executor.known
        self._read, self._tally = executor.wrap("batch", self._known.read), self._known.tally
        self._pin = executor.settings.pin

    def __next__(self) -> Delivery:
        if (item := self._queue.take()) is None:
            raise StopIteration
        number, keys = item
        batch = self._read(keys, torch.default_generator) if self._known.ready() else None
        if batch is None or type(batch) is Missed:
            return self._executor.make(BatchJob(number, self._queue.listed(keys)), missed=batch)
        self._tally[_WHOLE] += 1
        return number, loading.pin(batch) if self._pin else batch, None

    def close(self) -> None:
        self._executor.close()


class ReadAhead:
    """`num_workers="auto"`: threads read ahead, and small batches are read many at a time.

    As with workers, an attribute that is set during the epoch is not seen. What was read ahead is
    dropped if an object turns out to have changed in place.
    """

    def __init__(
        self,
        queue: IndexQueue,
        executor: LocalExecutor,
        job: Callable[[int, Any], BatchJob],
        on_workers: Callable[[], BatchSource],
    ) -> None:
        """`on_workers` takes the queue over if this process is no place for the work."""
        self._queue, self._executor, self._known = queue, executor, executor.known
        self._job, self._on_workers = job, on_workers
        self._read, self._tally = executor.wrap("batch", self._known.read), self._known.tally
        self._ahead, self._pin = self._known.resources.ahead, executor.settings.pin
        self._depth = self._ahead
        self._epoch_seed = job(0, None).epoch_seed
        self._successor: BatchSource | None = None
        self._flight: deque[tuple[int, Any, Future[Any]]] = deque()
        self._threads: ThreadPool | None = None
        self._generator = torch.Generator()
        self._slow_reads, self._look_at = 0, 0.0
        self._adopt_plan()
        self._launch()

    def _adopt_plan(self) -> None:
        self._plan = plan = self._known.plan
        may_bundle = plan.light and self._queue.as_arrays and not self._pin
        self._bundles = Bundles(self._queue, self._read_bundle, bool(may_bundle))
        #: How long the last read took. Mere gathers start out as quick.
        self._seconds = 0.0 if plan.light or plan.borrows else float("inf")

    def __next__(self) -> Delivery:
        if self._successor:
            return next(self._successor)
        # To look costs more than a tiny batch does, but a read of tensors always needs it.
        now = time.perf_counter()
        if now > self._look_at or (self._plan.borrows and not self._bundles.left):
            self._look_at = now + limits.LOOK_SECONDS
            if not self._plan.is_intact():
                self._known.ready()
        if self._known.plan is not self._plan:
            self._recall()
            self._adopt_plan()
        if bundled := self._bundles.next():
            self._tally[_WHOLE] += 1
            return bundled
        if (
            self._plan.read is None
            or self._plan.uses_globals
            or self._slow_reads >= limits.SLOW_READS
        ):
            return next(self._switch_to_workers())
        if self._flight:
            number, keys, future = self._flight.popleft()
            batch = future.result()
        elif item := self._queue.take():
            number, keys = item
            batch = self._read_one(number, keys, self._generator)
        else:
            raise StopIteration
        if type(batch) is Missed:
            return self._executor.make(self._job(number, self._queue.listed(keys)), missed=batch)
        if self._plan.borrows:
            is_slow = self._seconds > limits.WORKER_READ_SECONDS
            self._slow_reads = self._slow_reads + 1 if is_slow else 0
        else:
            self._launch()
        self._tally[_WHOLE] += 1
        return number, batch, None

    def close(self) -> None:
        if self._threads:
            self._threads.close()
        if self._successor:
            self._successor.close()
        self._executor.close()

    def _recall(self) -> None:
        self._bundles.recall()
        self._queue.give_back([(number, keys) for number, keys, _ in self._flight])
        while self._flight:
            self._flight.pop()[2].cancel()

    def _switch_to_workers(self) -> BatchSource:
        self._recall()
        if self._threads:
            self._threads.close(wait=True)  # Workers may be forked next.
        self._queue.unpack_arrays()
        self._successor = self._on_workers()
        return self._successor

    def _launch(self) -> None:
        if self._plan.uses_globals:
            return
        while self._seconds > limits.INLINE_READ_SECONDS and len(self._flight) < self._depth:
            if (item := self._queue.take()) is None:
                return
            most = self._ahead * limits.WAITING_FACTOR
            self._threads = self._threads or background(most, self._executor.settings)
            future = self._threads.submit(self._read_one, *item, torch.Generator())
            self._flight.append((*item, future))

    def _read_bundle(self, rows: Any, batches: int) -> Any:
        return self._read(rows, self._generator, batches)

    def _read_one(self, number: int, keys: Any, generator: torch.Generator) -> Any:
        if self._plan.draws:
            generator.manual_seed(batch_seed(self._epoch_seed, number))
        start, waited = time.perf_counter(), waits.seconds
        batch = self._read(keys, generator)
        if self._pin and type(batch) is not Missed:
            batch = loading.pin(batch)
        self._seconds = seconds = time.perf_counter() - start
        # While some reads wait for the storage, as many others as before should be working.
        working = max(seconds - (waits.seconds - waited), seconds / limits.WAITING_FACTOR, 1e-9)
        self._depth = max(self._ahead, round(self._ahead * seconds / working))
        return batch
