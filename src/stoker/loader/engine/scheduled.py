"""An epoch of a map-style dataset on worker processes."""

import time
from collections import deque

from stoker import machine
from stoker.loader.engine import limits
from stoker.loader.engine.arrivals import Arrivals
from stoker.loader.engine.auto import Pace
from stoker.loader.engine.crew import Crew, Patience
from stoker.loader.engine.deaths import Inquest
from stoker.loader.engine.feed import Feed
from stoker.loader.engine.local import Kitchen, depth_for_threads
from stoker.loader.engine.process import Worker
from stoker.loader.engine.work import Delivery, Job, Receipt


class Scheduled:
    """Gives each job to the worker with the fewest. All of it happens inside `next()`."""

    def __init__(self, feed: Feed, crew: Crew, epoch_seed: int) -> None:
        self._feed, self._crew, self._epoch_seed = feed, crew, epoch_seed
        settings = crew.settings
        self._arrivals = Arrivals(crew.recipe, settings.pin)
        self._inquest = Inquest(crew.recipe)
        self._depth = max(settings.prefetch, depth_for_threads(crew.recipe))
        #: Jobs that have not been delivered, in order; and those among them to be given again.
        self._open: deque[Job] = deque()
        self._redo: list[Job] = []
        self._deepened_to = self._largest = 0
        budget = machine.memory().available * limits.DEEP_MEMORY_SHARE / machine.local_ranks()
        self._budget = min(limits.DEEP_BYTES, budget)
        self._dispatch()

    @property
    def size(self) -> int:
        """How many workers there should be."""
        return self._crew.settings.workers

    def __next__(self) -> Delivery:
        self._feed.advance()
        self._listen(0)
        self._dispatch()
        if not self._open:
            raise StopIteration
        job = self._due() or self._wait()
        self._open.remove(job)
        batch, receipt = self._arrivals.take(job)
        self._dispatch()
        return job.number, batch, receipt

    def close(self) -> None:
        self._crew.forget_jobs()
        self._arrivals.close()

    def _due(self) -> Job | None:
        ready = self._arrivals.ready
        if self._open[0].serial in ready:
            return self._open[0]
        if ready and not self._crew.settings.in_order:
            return next(job for job in self._open if job.serial in ready)
        return None

    def _wait(self) -> Job:
        patience = Patience(self._crew)
        while (job := self._due()) is None:
            self._dispatch(waiting=True)
            self._listen(self._allowance(patience))
        return job

    def _allowance(self, patience: Patience) -> float:
        return patience.allowance(self._open[0])

    def _listen(self, seconds: float) -> None:
        for worker, answer in self._crew.listen(seconds):
            if answer is None:
                self._mourn(worker)
            else:
                self._largest = max(self._largest, answer[1].size)
                self._measured(self._arrivals.accept(*answer))

    def _measured(self, receipt: Receipt) -> None:
        pass

    def _mourn(self, worker: Worker) -> None:
        worker.jobs = {n: job for n, job in worker.jobs.items() if self._crew.wants(job)}
        try:
            errors = self._inquest.hold(worker)
        except Exception as error:  # Jobs that nobody has would be waited for without end.
            if not worker.jobs:
                raise
            errors = dict.fromkeys(worker.jobs, error.with_traceback(None))
        for serial, job in worker.jobs.items():
            if serial in errors:
                self._arrivals.ready[serial] = None, Receipt(errors[serial])
            else:
                self._redo.append(job)

    def _dispatch(self, waiting: bool = False) -> None:
        size = self.size
        window = max(self._depth * size, min(self._deepened_to, self._deepest(size)))
        while self._redo:
            self._crew.give(self._freest(size), self._redo.pop(0))
        while len(self._open) < (self._deepest(size) if waiting else window):
            crew = self._crew.workers[:size]
            full = len(crew) == size and min(len(worker.jobs) for worker in crew) >= self._depth
            if full and self._open:  # They may be full of an abandoned epoch's jobs.
                break
            if (item := self._feed.take()) is None:
                break
            self._open.append(job := Job(*item, self._epoch_seed))
            try:
                self._crew.give(self._freest(size), job)
            except BaseException:
                self._open.pop()
                raise
        self._deepened_to = max(self._deepened_to, len(self._open))

    def _deepest(self, size: int) -> int:
        """How many batches may be under way, once a slow one has held up the rest."""
        fitting = int(self._budget // self._largest) if self._largest else 0
        return max(self._depth * size, min(fitting, limits.DEEP_BATCHES_PER_WORKER * size))

    def _freest(self, size: int) -> Worker:
        if len(self._crew.workers) < size:
            return self._crew.hire()
        return min(self._crew.workers[:size], key=lambda worker: len(worker.jobs))


class Paced(Scheduled):
    """The same with a worker count that follows the work, down to none if `kitchen` is given."""

    def __init__(
        self, feed: Feed, crew: Crew, epoch_seed: int, pace: Pace, kitchen: Kitchen | None
    ) -> None:
        self._pace, self._kitchen = pace, kitchen
        self._left_at: float | None = None
        super().__init__(feed, crew, epoch_seed)

    @property
    def size(self) -> int:
        return 0 if self._kitchen and self._pace.only_costs else self._pace.workers

    def __next__(self) -> Delivery:
        if self._left_at is not None:
            self._pace.note_step(time.perf_counter() - self._left_at)
        delivery = super().__next__() if self._open or self.size else self._make_here()
        if workers := self._crew.workers:
            self._pace.revise(0.0, workers[0].pid)
            if spare := [worker for worker in workers[self.size :] if not worker.jobs]:
                self._crew.release(*spare)
        self._left_at = time.perf_counter()
        return delivery

    def _make_here(self) -> Delivery:
        assert self._kitchen
        self._feed.advance()
        if (item := self._feed.take()) is None:
            raise StopIteration
        wall, cpu = time.perf_counter(), time.thread_time()
        delivery = self._kitchen.make(Job(*item, self._epoch_seed))
        # Only twice the cost of a hand-over sends the work back, so that it doesn't see-saw.
        cost = Receipt(work=(time.perf_counter() - wall) / 2, cpu=(time.thread_time() - cpu) / 2)
        self._pace.note_batch(cost, here=True)
        return delivery

    def _dispatch(self, waiting: bool = False) -> None:
        if self.size or self._redo:
            super()._dispatch(waiting)

    def _freest(self, size: int) -> Worker:
        return super()._freest(max(size, 1))

    def _allowance(self, patience: Patience) -> float:
        self._pace.revise(patience.waited, self._crew.workers[0].pid)
        self._dispatch(waiting=True)
        return min(super()._allowance(patience), limits.AUTO_FIRST_WAIT_SECONDS)

    def _measured(self, receipt: Receipt) -> None:
        if receipt.work:
            self._pace.note_batch(receipt)
            self._pace.uses_worker_info |= receipt.splits
