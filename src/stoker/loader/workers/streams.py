"""An epoch of a stream on worker processes. Each reads its own copy, and they deliver in turn."""

import warnings
from collections import deque
from typing import Any

from stoker.loader.execution.fetcher import name_job
from stoker.loader.execution.jobs import BatchJob, Delivery
from stoker.loader.workers.arrivals import Arrivals
from stoker.loader.workers.pool import Deadline, WorkerPool
from stoker.loader.workers.process import Worker


class StreamReaders:
    def __init__(self, pool: WorkerPool, resumed: list[tuple[int, Any]], turn: int) -> None:
        """`resumed` has each reader's count of batches and its state."""
        self._pool = pool
        self._arrivals = Arrivals(pool.spec, pool.settings)
        pool.start_all()
        #: The jobs of each reader that has not ended, and whose turn it is.
        self._jobs: dict[Worker, deque[BatchJob]] = {}
        self._turns = deque(sorted(pool.workers, key=lambda worker: worker.id))
        for worker, (number, state) in zip(self._turns, resumed, strict=True):
            self._jobs[worker] = deque()
            self._give(worker, BatchJob(number, None, opens=True, stream_state=state))
            for _ in range(pool.settings.prefetch - 1):
                self._ask_more(worker)
        self._turns.rotate(-turn)
        self._may_repeat = len(resumed) > 1 and pool.spec.worker_init_fn is None

    def __next__(self) -> Delivery:
        if not self._turns:
            raise StopIteration
        self._listen(0)
        deadline = Deadline(self._pool)
        while (worker := self._due()) is None:
            self._listen(deadline.allowance(self._jobs[self._turns[0]][0]))
        job = self._jobs[worker][0]
        batch, info = self._arrivals.take(job)
        self._turns.remove(worker)
        if not info.empty:
            self._turns.append(worker)
            self._ask_more(worker)
            self._jobs[worker].popleft()
        if self._may_repeat and not info.splits:
            self._may_repeat = False
            warnings.warn(
                f"{type(self._pool.spec.dataset).__name__} never asked "
                "get_worker_info(), so each "
                f"of the {len(self._jobs)} workers may give the same samples. Split it by worker, "
                'or use num_workers="auto", which gives a stream one reader.',
                stacklevel=3,
            )
        return job.number, batch, info

    def close(self) -> None:
        self._pool.abandon_epoch()
        self._arrivals.close()

    def wait_for_all(self) -> None:
        """Until the workers have made all that they were given."""
        deadline = Deadline(self._pool)
        while jobs := [job for worker in self._turns for job in worker.jobs.values()]:
            self._listen(deadline.allowance(jobs[0]))

    def _due(self) -> Worker | None:
        for worker in self._turns:
            if self._jobs[worker][0].serial in self._arrivals.ready:
                return worker
            if self._pool.settings.in_order:
                break
        return None

    def _give(self, worker: Worker, job: BatchJob) -> None:
        self._pool.give(worker, job)
        self._jobs[worker].append(job)

    def _ask_more(self, worker: Worker) -> None:
        self._give(worker, BatchJob(self._jobs[worker][-1].number + 1, None))

    def _listen(self, seconds: float) -> None:
        for worker, answer in self._pool.listen(seconds):
            if answer is not None:
                self._arrivals.accept(*answer)
            elif worker in self._turns:
                self._turns.clear()
                job = next(iter(worker.jobs.values()), self._jobs[worker][-1])
                raise RuntimeError(
                    f"{worker} {worker.exit_reason()} at {name_job(self._pool.spec, job)}. "
                    "A stream's place is lost with its worker, so the epoch can't go on."
                )
