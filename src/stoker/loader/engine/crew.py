"""A loader's worker processes: starts them, hears them, and says what they are stuck on."""

import os
import select
import sys
import time
import warnings
from collections.abc import Iterator
from multiprocessing import connection
from typing import Any

import torch.multiprocessing

from stoker.loader.engine import hand, limits
from stoker.loader.engine.arena import Arena
from stoker.loader.engine.fetcher import name_job
from stoker.loader.engine.process import Worker, dismiss
from stoker.loader.engine.settings import Settings
from stoker.loader.engine.transport import Parcel
from stoker.loader.engine.work import Job, Recipe
from stoker.loader.engine.worker import STACK_SIGNAL

#: A worker with its answer, or with None if it has died.
News = tuple[Worker, tuple[Job, Parcel] | None]


class Crew:
    def __init__(
        self, recipe: Recipe, settings: Settings, base_seed: int, most: int, spare: list[Arena]
    ) -> None:
        """Arenas come from `spare` and go back to it, so later epochs find their pages ready."""
        self.recipe, self.settings = recipe, settings
        self.workers: list[Worker] = []
        self._context: Any = settings.context or torch.multiprocessing.get_context()
        self._stacks: Any
        self._stacks, far_stacks = self._context.Pipe(duplex=False)
        self._post = {"workers": most, "base_seed": base_seed, "stacks": far_stacks}
        self._spare, self._pid = spare, os.getpid()
        self._serial = self._wanted_from = 0

    def hire(self) -> Worker:
        if self.recipe.cache:
            self.recipe.cache.open()
        taken = {worker.id for worker in self.workers}
        id = min(set(range(len(taken) + 1)) - taken)
        arena = self._spare.pop(0) if self._spare else Arena.create()
        self.workers.append(Worker(self._context, id, self.recipe, arena, **self._post))
        return self.workers[-1]

    def release(self, *workers: Worker) -> None:
        self.workers = [worker for worker in self.workers if worker not in workers]
        dismiss(workers)
        self._spare += [worker.arena for worker in workers if worker.arena]

    def close(self) -> None:
        if os.getpid() == self._pid:
            self.forget_jobs()
            self.release(*self.workers)

    def __del__(self, is_finalizing: Any = sys.is_finalizing) -> None:
        if not is_finalizing():  # By then, multiprocessing has ended the workers.
            self.close()

    def give(self, worker: Worker, job: Job) -> None:
        job.serial = self._serial = self._serial + 1
        worker.send(job)

    def forget_jobs(self) -> None:
        """Those that have been given so far are no longer wanted."""
        self._wanted_from = self._serial + 1
        for worker in self.workers if os.getpid() == self._pid else ():  # Not from a forked child.
            worker.cells[hand.WANTED_FROM] = self._wanted_from

    def wants(self, job: Job) -> bool:
        return job.serial >= self._wanted_from

    def listen(self, seconds: float) -> Iterator[News]:
        """What has arrived, after waiting this long for anything. The dead are released."""
        ready = _readable(self.workers, seconds)
        if seconds and not ready:  # A child of a dead worker may hold its pipe open.
            for worker in [worker for worker in self.workers if not worker.process.is_alive()]:
                if not worker.line.poll():
                    self.release(worker)
                    yield worker, None
        while ready:
            for worker in ready:
                if (answer := worker.receive()) is None:
                    self.release(worker)
                    yield worker, None
                elif self.wants(answer[0]):
                    yield worker, answer
            ready = _readable([w for w in ready if w.jobs and w in self.workers], 0)

    def describe(self, job: Job) -> str:
        """Where the worker that has this job stands, with its stack."""
        worker = next(worker for worker in self.workers if job.serial in worker.jobs)
        if held := worker.in_hand():
            doing = f"at {name_job(self.recipe, *min(held, key=lambda item: item[0].serial))}"
        else:
            doing = "between batches" if worker.cells[hand.READY] else "still starting"
        return f"{worker} is {doing}.\n{self._stack_of(worker)}".rstrip()

    def _stack_of(self, worker: Worker) -> str:
        if STACK_SIGNAL is None or not worker.cells[hand.GIVES_STACK]:
            return ""
        os.kill(worker.pid, STACK_SIGNAL)
        text, patience = b"", 1.0
        while self._stacks.poll(patience):
            text += os.read(self._stacks.fileno(), 1 << 16)
            patience = 0.05
        return text.decode(errors="replace")


def _readable(workers: list[Worker], seconds: float) -> list[Worker]:
    if not hasattr(select, "poll"):
        lines = connection.wait([worker.line for worker in workers], seconds)
        return [worker for worker in workers if worker.line in lines]
    # Ten times quicker than `connection.wait`, which shows on small batches.
    poll, by_descriptor = select.poll(), {worker.line.fileno(): worker for worker in workers}
    for descriptor in by_descriptor:
        poll.register(descriptor, select.POLLIN)
    return [by_descriptor[descriptor] for descriptor, _ in poll.poll(seconds * 1000)]


class Patience:
    """One wait for one batch: raises at the loader's timeout, and warns of a hang."""

    def __init__(self, crew: Crew) -> None:
        self._crew, self._since, self._warned = crew, time.monotonic(), False

    @property
    def waited(self) -> float:
        return time.monotonic() - self._since

    def allowance(self, job: Job) -> float:
        """How long to wait for this job before asking again."""
        timeout, waited = self._crew.settings.timeout, self.waited
        if timeout and waited >= timeout:
            stuck = self._crew.describe(job)
            raise RuntimeError(f"DataLoader timed out after {timeout} seconds. {stuck}")
        if waited >= limits.HANG_WARNING_SECONDS and not self._warned:
            self._warned = True
            warnings.warn(f"No batch for {waited:.0f} s. {self._crew.describe(job)}", stacklevel=5)
        return min(limits.POLL_SECONDS, timeout - waited) if timeout else limits.POLL_SECONDS
