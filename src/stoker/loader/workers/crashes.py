"""What to do with the jobs of a worker that died."""

import warnings
from collections import Counter

from stoker.loader import limits
from stoker.loader.execution.fetcher import name_job
from stoker.loader.execution.jobs import BatchJob, FetchSpec
from stoker.loader.workers.process import Worker


class CrashPolicy:
    def __init__(self, spec: FetchSpec) -> None:
        self._spec = spec
        self._deaths_at: Counter[tuple[int, int | None]] = Counter()
        self._deaths: Counter[int] = Counter()
        self._early_deaths = 0

    def judge(self, worker: Worker) -> dict[int, Exception]:
        """The errors of the jobs that must not be tried again, by serial."""
        held, errors = worker.in_progress(), {}
        self._early_deaths = 0 if held or worker.answered else self._early_deaths + 1
        if self._early_deaths >= limits.EARLY_DEATHS:
            raise RuntimeError(
                f"{worker} {worker.exit_reason()} before its first batch, like the "
                f"{self._early_deaths - 1} before it. Its own error is above, if it printed one."
            )
        self._deaths.update({job.number for job, _ in held})
        for job, position in held:
            if error := self._error_for(worker, job, position):
                errors[job.serial] = error
        for job, _ in held:
            job.one_by_one = True
        if not errors:
            at = f" at {name_job(self._spec, *held[0])}" if held else ""
            warnings.warn(
                f"{worker} {worker.exit_reason()}{at}. Another takes its place and redoes "
                "its batches.",
                stacklevel=6,
            )
        return errors

    def _error_for(self, worker: Worker, job: BatchJob, position: int | None) -> Exception | None:
        self._deaths_at[job.number, position] += 1
        is_cause = (
            job.one_by_one and self._deaths_at[job.number, position] >= limits.DEATHS_TO_BLAME
        )
        if is_cause and self._spec.skip and position is not None:
            job.fatal[position] = f"its worker {worker.exit_reason()}"
            self._deaths[job.number] = 0
        elif is_cause or self._deaths[job.number] >= limits.EARLY_DEATHS:
            where = name_job(self._spec, job, position if is_cause else None)
            return RuntimeError(
                f"{worker} {worker.exit_reason()} at {where}, which has killed before."
            )
        return None
