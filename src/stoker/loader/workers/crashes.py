"""What to do with the jobs of a worker that died."""

import warnings
from collections import Counter

from stoker.loader import limits
from stoker.loader.execution.fetcher import name_job
from stoker.loader.execution.jobs import FetchSpec, Job
from stoker.loader.workers.process import Worker


class CrashPolicy:
    def __init__(self, spec: FetchSpec) -> None:
        self._spec = spec
        self._strikes: Counter[tuple[int, int | None]] = Counter()
        self._deaths: Counter[int] = Counter()
        self._fruitless = 0

    def judge(self, worker: Worker) -> dict[int, Exception]:
        """The errors of the jobs that must not be tried again, by serial."""
        held, errors = worker.in_progress(), {}
        self._fruitless = 0 if held or worker.answered else self._fruitless + 1
        if self._fruitless >= limits.FRUITLESS_DEATHS:
            raise RuntimeError(
                f"{worker} {worker.fate()} before its first batch, like the "
                f"{self._fruitless - 1} before it. Its own error is above, if it printed one."
            )
        self._deaths.update({job.number for job, _ in held})
        for job, position in held:
            if error := self._error_for(worker, job, position):
                errors[job.serial] = error
        for job, _ in held:
            job.careful = True
        if not errors:
            at = f" at {name_job(self._spec, *held[0])}" if held else ""
            warnings.warn(
                f"{worker} {worker.fate()}{at}. Another takes its place and redoes its batches.",
                stacklevel=6,
            )
        return errors

    def _error_for(self, worker: Worker, job: Job, position: int | None) -> Exception | None:
        self._strikes[job.number, position] += 1
        guilty = job.careful and self._strikes[job.number, position] >= limits.STRIKES
        if guilty and self._spec.skip and position is not None:
            job.fatal[position] = f"its worker {worker.fate()}"
            self._deaths[job.number] = 0
        elif guilty or self._deaths[job.number] >= limits.FRUITLESS_DEATHS:
            where = name_job(self._spec, job, position if guilty else None)
            return RuntimeError(f"{worker} {worker.fate()} at {where}, which has killed before.")
        return None
