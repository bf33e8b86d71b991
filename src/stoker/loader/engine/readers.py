"""An epoch of a stream on worker processes. Each reads its own copy, and they deliver in turn."""

import warnings
from collections import deque
from typing import Any

from stoker.loader.engine.arrivals import Arrivals
from stoker.loader.engine.crew import Crew, Patience
from stoker.loader.engine.fetcher import name_job
from stoker.loader.engine.process import Worker
from stoker.loader.engine.work import Delivery, Job


class Readers:
    def __init__(self, crew: Crew, resumed: list[tuple[int, Any]], turn: int) -> None:
        """`resumed` has each reader's count of batches and its state."""
        self._crew = crew
        self._arrivals = Arrivals(crew.recipe, crew.settings.pin)
        while len(crew.workers) < len(resumed):
            crew.hire()
        #: The jobs of each reader that has not ended, and whose turn it is.
        self._jobs: dict[Worker, deque[Job]] = {}
        self._turns = deque(sorted(crew.workers, key=lambda worker: worker.id))
        for worker, (number, state) in zip(self._turns, resumed, strict=True):
            self._jobs[worker] = deque()
            self._give(worker, Job(number, None, opens=True, stream_state=state))
            for _ in range(crew.settings.prefetch - 1):
                self._ask_more(worker)
        self._turns.rotate(-turn)
        self._suspect = len(resumed) > 1 and crew.recipe.worker_init_fn is None

    def __next__(self) -> Delivery:
        if not self._turns:
            raise StopIteration
        self._listen(0)
        patience = Patience(self._crew)
        while (worker := self._due()) is None:
            self._listen(patience.allowance(self._jobs[self._turns[0]][0]))
        job = self._jobs[worker][0]
        batch, receipt = self._arrivals.take(job)
        self._turns.remove(worker)
        if not receipt.empty:
            self._turns.append(worker)
            self._ask_more(worker)
            self._jobs[worker].popleft()
        if self._suspect and not receipt.splits:
            self._suspect = False
            warnings.warn(
                f"{type(self._crew.recipe.dataset).__name__} never asked "
                "get_worker_info(), so each "
                f"of the {len(self._jobs)} workers may give the same samples. Split it by worker, "
                'or use num_workers="auto", which gives a stream one reader.',
                stacklevel=3,
            )
        return job.number, batch, receipt

    def close(self) -> None:
        self._crew.forget_jobs()
        self._arrivals.close()

    def _due(self) -> Worker | None:
        for worker in self._turns:
            if self._jobs[worker][0].serial in self._arrivals.ready:
                return worker
            if self._crew.settings.in_order:
                break
        return None

    def _give(self, worker: Worker, job: Job) -> None:
        self._crew.give(worker, job)
        self._jobs[worker].append(job)

    def _ask_more(self, worker: Worker) -> None:
        self._give(worker, Job(self._jobs[worker][-1].number + 1, None))

    def _listen(self, seconds: float) -> None:
        for worker, answer in self._crew.listen(seconds):
            if answer is not None:
                self._arrivals.accept(*answer)
            elif worker in self._turns:
                self._turns.clear()
                job = next(iter(worker.jobs.values()), self._jobs[worker][-1])
                raise RuntimeError(
                    f"{worker} {worker.fate()} at {name_job(self._crew.recipe, job)}. A stream's "
                    "place is lost with its worker, so the epoch can't go on."
                )
