"""An epoch of a map-style dataset on worker processes. All of it happens inside `next()`."""

import time
from collections import deque
from collections.abc import Callable
from typing import Any

from stoker import machine
from stoker.loader import limits
from stoker.loader.execution.index_queue import IndexQueue
from stoker.loader.execution.jobs import BatchInfo, BatchJob, Delivery
from stoker.loader.execution.local import LocalExecutor, depth_for_threads
from stoker.loader.workers.arrivals import Arrivals
from stoker.loader.workers.autoscaler import Autoscaler
from stoker.loader.workers.crashes import CrashPolicy
from stoker.loader.workers.pool import Deadline, WorkerPool
from stoker.loader.workers.process import Worker

#: To time a quick batch adds a tenth to its cost, so after each this many are not timed.
UNTIMED_BATCHES = 7


class InTurn:
    """As in torch: batch n goes to worker n mod W, as soon as its keys are drawn."""

    def __init__(
        self, queue: IndexQueue, pool: WorkerPool, job: Callable[[int, Any], BatchJob]
    ) -> None:
        self._queue, self._pool, self._job = queue, pool, job
        self._arrivals = Arrivals(pool.spec, pool.settings)
        self._crashes = CrashPolicy(pool.spec)
        self._depth = max(pool.settings.prefetch, depth_for_threads(pool.spec))
        #: Jobs that have not been delivered, in order.
        self._open: deque[BatchJob] = deque()
        self._largest = 0
        self._start()
        self._dispatch()

    def __next__(self) -> Delivery:
        self._dispatch()
        self._listen(0)
        if not self._open:
            raise StopIteration
        job = self._due() or self._wait()
        self._open.remove(job)
        batch, info = self._arrivals.take(job)
        self._dispatch()
        return job.number, batch, info

    def close(self) -> None:
        self._pool.abandon_epoch()
        self._arrivals.close()

    def wait_for_all(self) -> None:
        """Until the workers have made all that they were given."""
        deadline = Deadline(self._pool)
        while jobs := [job for job in self._open if job.serial not in self._arrivals.ready]:
            self._listen(deadline.allowance(jobs[0]))

    def _start(self) -> None:
        self._pool.start_all()

    def _due(self) -> BatchJob | None:
        return self._open[0] if self._open[0].serial in self._arrivals.ready else None

    def _wait(self) -> BatchJob:
        deadline = Deadline(self._pool)
        while (job := self._due()) is None:
            self._listen(self._allowance(deadline))
        return job

    def _allowance(self, deadline: Deadline) -> float:
        return deadline.allowance(self._open[0])

    def _listen(self, seconds: float) -> None:
        for worker, answer in self._pool.listen(seconds):
            if answer is None:
                self._on_worker_exit(worker)
            else:
                self._largest = max(self._largest, answer[1].size)
                self._arrivals.accept(*answer)
                self._measured(answer[1].info)

    def _measured(self, info: BatchInfo) -> None:
        pass

    def _on_worker_exit(self, worker: Worker) -> None:
        worker.jobs = {n: job for n, job in worker.jobs.items() if self._pool.wants(job)}
        try:
            errors = self._crashes.judge(worker)
        except Exception as error:  # Jobs that nobody has would be waited for without end.
            if not worker.jobs:
                raise
            errors = dict.fromkeys(worker.jobs, error.with_traceback(None))
        for serial, job in worker.jobs.items():
            if serial in errors:
                self._arrivals.fail(job, errors[serial])
            else:
                self._pool.give(self._worker_for(job), job)

    def _dispatch(self) -> None:
        # Only `threads=` reaches further ahead than torch, and only where the queue allows it.
        while len(self._open) <= self._depth * self._pool.settings.workers and self._give_next():
            pass

    def _give_next(self, early: bool = False) -> bool:
        early = early or self._depth > self._pool.settings.prefetch
        if (item := self._queue.take(early)) is None:
            return False
        self._open.append(job := self._job(*item))
        try:
            self._pool.give(self._worker_for(job), job)
        except BaseException:
            self._open.pop()
            raise
        return True

    def _worker_for(self, job: BatchJob) -> Worker:
        return self._pool.worker(job.number % self._pool.settings.workers)


class Balanced(InTurn):
    """Each job goes to the worker with the fewest, and prefetching deepens behind a slow batch."""

    def __init__(
        self, queue: IndexQueue, pool: WorkerPool, job: Callable[[int, Any], BatchJob]
    ) -> None:
        self._deepened_to = 0
        budget = machine.memory().available * limits.DEEP_MEMORY_SHARE / machine.local_ranks()
        self._budget = min(limits.DEEP_BYTES, budget)
        super().__init__(queue, pool, job)

    @property
    def size(self) -> int:
        """How many workers there should be."""
        return self._pool.settings.workers

    def _due(self) -> BatchJob | None:
        ready = self._arrivals.ready
        if ready and not self._pool.settings.in_order:
            return next(job for job in self._open if job.serial in ready)
        return super()._due()

    def _allowance(self, deadline: Deadline) -> float:
        self._dispatch(waiting=True)
        return super()._allowance(deadline)

    def _dispatch(self, waiting: bool = False) -> None:
        size = self.size
        window = max(self._depth * size, min(self._deepened_to, self._deepest(size)))
        while len(self._open) < (self._deepest(size) if waiting else window):
            workers = self._pool.workers[:size]
            full = len(workers) == size and min(len(w.jobs) for w in workers) >= self._depth
            # They may be full of an abandoned epoch's jobs.
            if (full and self._open) or not self._give_next(early=True):
                break
        self._deepened_to = max(self._deepened_to, len(self._open))

    def _deepest(self, size: int) -> int:
        """How many batches may be under way, once a slow one has held up the rest."""
        fitting = int(self._budget // self._largest) if self._largest else 0
        return max(self._depth * size, min(fitting, limits.DEEP_BATCHES_PER_WORKER * size))

    def _worker_for(self, job: BatchJob) -> Worker:
        size = max(self.size, 1)
        if len(self._pool.workers) < size:
            return self._pool.start_worker()
        return min(self._pool.workers[:size], key=lambda worker: len(worker.jobs))


class Autoscaled(Balanced):
    """The same with a worker count that follows the work, down to none if `executor` is given."""

    def __init__(
        self,
        queue: IndexQueue,
        pool: WorkerPool,
        job: Callable[[int, Any], BatchJob],
        scaler: Autoscaler,
        executor: LocalExecutor | None,
    ) -> None:
        self._scaler, self._executor = scaler, executor
        self._left_at: float | None = None
        self._untimed, start = 0, time.perf_counter()
        scaler.start_epoch(starts_workers=not pool.settings.persistent)
        super().__init__(queue, pool, job)
        scaler.note_wait(time.perf_counter() - start)

    @property
    def size(self) -> int:
        return 0 if self._executor and self._scaler.only_costs else self._scaler.workers

    def __next__(self) -> Delivery:
        if self._untimed:
            self._untimed -= 1
            return self._make_here()
        start = time.perf_counter()
        if self._left_at is not None:
            self._scaler.note_step(start - self._left_at)
        if self._open or self.size:
            delivery = super().__next__()
            self._scaler.note_wait(waited := time.perf_counter() - start)
            if self.size:
                self._scaler.note_handover(waited)
        else:
            delivery = self._timed_here()
        if workers := self._pool.workers:
            self._scaler.revise(0.0, workers[0].pid)
            if spare := [worker for worker in workers[self.size :] if not worker.jobs]:
                self._pool.release(*spare)
        self._left_at = time.perf_counter()
        # The batches that released workers have made come first.
        is_alone = not (workers or self.size or self._open)
        if is_alone and self._left_at - start < limits.HANDOVER_SECONDS:
            self._untimed, self._left_at = UNTIMED_BATCHES, None
        return delivery

    def _start(self) -> None:
        pass

    def _make_here(self) -> Delivery:
        assert self._executor
        if (item := self._queue.take()) is None:
            raise StopIteration
        return self._executor.make(self._job(*item))

    def _timed_here(self) -> Delivery:
        wall, cpu = time.perf_counter(), time.thread_time()
        delivery = self._make_here()
        cost = BatchInfo(work=time.perf_counter() - wall, cpu=time.thread_time() - cpu)
        self._scaler.note_batch(cost, here=True)
        return delivery

    def _allowance(self, deadline: Deadline) -> float:
        if self._pool.workers:
            self._scaler.revise(deadline.waited, self._pool.workers[0].pid)
        return min(super()._allowance(deadline), limits.AUTO_FIRST_WAIT_SECONDS)

    def _measured(self, info: BatchInfo) -> None:
        if info.work:
            self._scaler.note_batch(info)
            self._scaler.uses_worker_info |= info.splits
