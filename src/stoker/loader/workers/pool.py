"""A loader's worker processes: starts them, receives their batches, and reports a hang."""

import os
import select
import sys
import time
import warnings
import weakref
from collections.abc import Iterator
from multiprocessing import connection, util
from typing import Any

import torch.multiprocessing

from stoker import machine
from stoker.loader import limits
from stoker.loader.execution import status
from stoker.loader.execution.explanation import RunReport
from stoker.loader.execution.fetcher import name_job
from stoker.loader.execution.jobs import BatchJob, FetchSpec
from stoker.loader.execution.seeding import MAX_ORIGINS, States
from stoker.loader.execution.settings import Settings
from stoker.loader.workers import set_up, shutdown
from stoker.loader.workers.arena import Arena
from stoker.loader.workers.loop import STACK_SIGNAL
from stoker.loader.workers.process import Worker, uncollected
from stoker.loader.workers.transport import Message
from stoker.processes.start_methods import preload_in_fork_server

#: The fork server then has the script's libraries, so stoker's modules bring it no new threads.
SERVER_IMPORTS_SCRIPT = sys.version_info >= (3, 14)
#: A worker with its answer, or with None if it has died.
News = tuple[Worker, tuple[BatchJob, Message] | None]


class WorkerPool:
    def __init__(
        self,
        spec: FetchSpec,
        settings: Settings,
        base_seed: int,
        most: int,
        states: list[States],
        report: RunReport,
    ) -> None:
        """`states` are those that each worker goes on from. With none, each batch is seeded."""
        self.spec, self.settings, self._report = spec, settings, report
        self.workers: list[Worker] = []
        self._context: Any = settings.context or torch.multiprocessing.get_context()
        self._base_seed, self._most, self._pid = base_seed, most, os.getpid()
        #: Where each worker's generators stood after the last batch that it sent.
        self._states = list(map(dict, states))
        self._stacks: tuple[Any, Any] | None = None
        self._origins = None
        self._serial = self._wanted_from = 0

    def states(self) -> list[States]:
        return list(map(dict, self._states))

    def start_all(self) -> None:
        for id in range(self.settings.workers):
            self.worker(id)

    def worker(self, id: int) -> Worker:
        for worker in self.workers:
            if worker.id == id:
                return worker
        return self.start_worker(id)

    def start_worker(self, id: int | None = None) -> Worker:
        if id is None:
            id = min(set(range(len(self.workers) + 1)) - {worker.id for worker in self.workers})
        if self.spec.cache:
            self.spec.cache.open()
        if self._stacks is None:
            self._stacks = self._context.Pipe(duplex=False)
            uncollected.add(self._stacks)
            _finish_at_exit(self)
            if self._context.get_start_method() == "forkserver" and SERVER_IMPORTS_SCRIPT:
                preload_in_fork_server()
        if not self._states and self._origins is None:
            self._origins = self._context.RawArray("q", 1 + MAX_ORIGINS)
        if not self._report.is_known:
            set_up.find_thread_pools()
        cores = min(machine.own_cores(), limits.KNOWN_CODE_CORES)
        worker = Worker(
            self._context,
            id,
            self.spec,
            Arena.take(),
            workers=self._most,
            base_seed=self._base_seed,
            stacks=self._stacks[1],
            states=self._states[id] if self._states else None,
            origins=self._origins,
            is_known=self._report.is_known,
            cores=-(-cores // self.settings.workers) if self._states else 1,
        )
        self.workers.append(worker)
        return worker

    def release(self, *workers: Worker) -> None:
        self.workers = [worker for worker in self.workers if worker not in workers]
        shutdown.stop(workers)

    def close(self) -> None:
        if os.getpid() == self._pid:
            self._forget_jobs()
            self.release(*self.workers)
            for end in self._stacks or ():
                end.close()
            uncollected.discard(self._stacks)
            self._stacks = None

    def __del__(self, is_finalizing: Any = sys.is_finalizing) -> None:
        if not is_finalizing():  # By then, they have been ended.
            self.close()

    def give(self, worker: Worker, job: BatchJob) -> None:
        job.serial = self._serial = self._serial + 1
        worker.send(job)

    def abandon_epoch(self) -> None:
        """Its batches are no longer wanted.

        Workers that draw from their own generators still make them, as torch's do: the next epoch
        goes on from there.
        """
        self._wanted_from = self._serial + 1
        if not self._states:
            self._forget_jobs()

    def finish_jobs(self) -> None:
        """Wait for the jobs of an abandoned epoch."""
        deadline = Deadline(self)
        while jobs := [job for worker in self.workers for job in worker.jobs.values()]:
            for _ in self.listen(deadline.allowance(jobs[0])):
                pass

    def _forget_jobs(self) -> None:
        self._wanted_from = self._serial + 1
        for worker in self.workers if os.getpid() == self._pid else ():  # Not from a forked child.
            worker.cells[status.WANTED_FROM] = self._wanted_from

    def wants(self, job: BatchJob) -> bool:
        return job.serial >= self._wanted_from

    def listen(self, seconds: float) -> Iterator[News]:
        """What has arrived, after waiting this long for anything. The dead are released."""
        for worker in [worker for worker in self.workers if worker.is_torn]:
            worker.process.kill()
            yield self._lost(worker)
        ready = _readable(self.workers, seconds)
        if seconds and not ready:  # A child of a dead worker may hold its pipe open.
            for worker in [worker for worker in self.workers if not worker.process.is_alive()]:
                if not worker.pipe.poll():
                    yield self._lost(worker)
        while ready:
            for worker in ready:
                if (answer := worker.receive()) is None:
                    yield self._lost(worker)
                    continue
                info = answer[1].info
                self._report.note_answer(info, len(self.workers))
                if info.states:
                    self._states[worker.id].update(info.states)
                if self.wants(answer[0]):
                    yield worker, answer
            ready = _readable([w for w in ready if w.jobs and w in self.workers], 0)

    def _lost(self, worker: Worker) -> News:
        self.workers.remove(worker)
        worker.process.join(limits.EXIT_SECONDS)
        worker.join()
        return worker, None

    def describe(self, job: BatchJob) -> str:
        """Where the worker that has this job stands, with its stack."""
        worker = next(worker for worker in self.workers if job.serial in worker.jobs)
        if held := worker.in_progress():
            doing = f"at {name_job(self.spec, *min(held, key=lambda item: item[0].serial))}"
        else:
            doing = "between batches" if worker.cells[status.READY] else "still starting"
        return f"{worker} is {doing}.\n{self._stack_of(worker)}".rstrip()

    def _stack_of(self, worker: Worker) -> str:
        if STACK_SIGNAL is None or self._stacks is None or not worker.cells[status.GIVES_STACK]:
            return ""
        os.kill(worker.pid, STACK_SIGNAL)
        text, seconds = b"", 1.0
        while self._stacks[0].poll(seconds):
            text += os.read(self._stacks[0].fileno(), 1 << 16)
            seconds = 0.05
        return text.decode(errors="replace")


#: By process, as a forked child inherits this and not what multiprocessing does at exit.
_running: dict[int, "weakref.WeakSet[WorkerPool]"] = {}


def _finish_at_exit(pool: WorkerPool) -> None:
    """Just before multiprocessing would terminate the workers, wherever they are."""
    if os.getpid() not in _running:
        _running[os.getpid()] = weakref.WeakSet()
        util.Finalize(None, _finish_all, exitpriority=0)
    _running[os.getpid()].add(pool)


def _finish_all() -> None:
    for pool in list(_running[os.getpid()]):
        pool.close()
    shutdown.wait_for_stopped()


def _readable(workers: list[Worker], seconds: float) -> list[Worker]:
    if not hasattr(select, "poll"):
        lines = connection.wait([worker.pipe for worker in workers], seconds)
        return [worker for worker in workers if worker.pipe in lines]
    # Ten times quicker than `connection.wait`, which shows on small batches.
    poll, by_descriptor = select.poll(), {worker.pipe.fileno(): worker for worker in workers}
    for descriptor in by_descriptor:
        poll.register(descriptor, select.POLLIN)
    return [by_descriptor[descriptor] for descriptor, _ in poll.poll(seconds * 1000)]


class Deadline:
    """One wait for one batch: raises at the loader's timeout, and warns of a hang."""

    def __init__(self, pool: WorkerPool) -> None:
        self._pool, self._since, self._warned = pool, time.monotonic(), False

    @property
    def waited(self) -> float:
        return time.monotonic() - self._since

    def allowance(self, job: BatchJob) -> float:
        """How long to wait for this job before asking again."""
        timeout, waited = self._pool.settings.timeout, self.waited
        if timeout and waited >= timeout:
            stuck = self._pool.describe(job)
            raise RuntimeError(f"DataLoader timed out after {timeout} seconds. {stuck}")
        if waited >= limits.HANG_WARNING_SECONDS and not self._warned:
            self._warned = True
            warnings.warn(f"No batch for {waited:.0f} s. {self._pool.describe(job)}", stacklevel=5)
        return min(limits.POLL_SECONDS, timeout - waited) if timeout else limits.POLL_SECONDS
