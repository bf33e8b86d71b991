"""`num_workers="auto"`: as many workers as training needs, and as the machine can carry."""

import math
import time

import psutil

from stoker import machine
from stoker.loader import limits
from stoker.loader.execution.jobs import BatchInfo


class Autoscaler:
    """Measures batches and steps. It lasts as long as its loader."""

    def __init__(self, has_threads: bool) -> None:
        """Threads overlap what blocks, for far less memory than more workers would take."""
        self.workers, self._has_threads = 1, has_threads
        #: Such code may fail in the main process, where `get_worker_info()` is None.
        self.uses_worker_info = False
        #: Averages, in seconds a batch.
        self._work = self._cpu = self._step = 0.0
        self._handover, self._is_here = limits.HANDOVER_SECONDS, False
        self._batches = self._steps = self._too_many = 0
        self._evidence = limits.AUTO_EVIDENCE
        #: This epoch's seconds of work, and those that the loop has spent on getting its batches.
        self._epoch_work = self._epoch_wait = 0.0
        #: How much work an epoch may take with no workers, as the last one with them took as long.
        self._allowed_work = 0.0
        self._cores = machine.own_cores()
        self._ceiling, self._ceiling_at = 1, -math.inf

    @property
    def most(self) -> int:
        return min(limits.AUTO_WORKERS, max(limits.AUTO_BLOCKED_WORKERS, 2 * self._cores))

    @property
    def only_costs(self) -> bool:
        """Whether a batch takes less than to receive one, or an epoch than to start workers."""
        is_short = self._epoch_work < self._allowed_work
        return (self._is_here or is_short) and not self.uses_worker_info

    def start_epoch(self, starts_workers: bool) -> None:
        """`starts_workers` says that they don't persist."""
        most = min(self._epoch_wait, limits.AUTO_SHORT_EPOCH_SECONDS)
        if self._allowed_work:
            self._allowed_work *= self._epoch_work < self._allowed_work
        elif starts_workers and 0 < self._epoch_work < most:
            self._allowed_work = limits.AUTO_HEADROOM * most
        self._epoch_work = self._epoch_wait = 0.0

    def note_wait(self, seconds: float) -> None:
        self._epoch_wait += seconds

    def note_batch(self, info: BatchInfo, here: bool = False) -> None:
        """`here` says that the main process made it."""
        self._batches += 1
        self._epoch_work += info.work
        weight = max(1 / self._batches, limits.AUTO_WEIGHT)
        # One pause, as for a garbage collection, is no reason to start a worker.
        work = min(info.work, limits.AUTO_PAUSE_SECONDS) if here else info.work
        self._work += weight * (work - self._work)
        self._cpu += weight * ((min(info.cpu, work) if here else info.cpu) - self._cpu)
        handover = min(self._handover, limits.LONGEST_HANDOVER_SECONDS)
        handover = max(handover, limits.HANDOVER_SECONDS)
        if not self._is_here:
            self._is_here = self._batches >= self._evidence and self._work < handover
        elif self._work > 2 * handover:  # Only twice the cost, so that it does not oscillate.
            # A worker is slow to start, so it stays longer each time.
            self._is_here, self._evidence = False, limits.AUTO_RETURN_FACTOR * self._batches

    def note_handover(self, seconds: float) -> None:
        """How long the loop took to get a batch from a worker."""
        self._handover += limits.AUTO_WEIGHT * (seconds - self._handover)

    def note_step(self, seconds: float) -> None:
        self._steps += 1
        self._step += max(1 / self._steps, limits.AUTO_WEIGHT) * (seconds - self._step)

    def revise(self, waited: float, pid: int) -> None:
        """Take how long the loop has waited for this batch, and any one worker's pid."""
        if not self._batches:
            wanted = self._cores if waited > limits.AUTO_FIRST_WAIT_SECONDS else self.workers
        else:
            needed = limits.AUTO_HEADROOM * self._work / max(self._step, limits.HANDOVER_SECONDS)
            useful = self._cores * self._work / max(self._cpu, self._work / self.most, 1e-9)
            wanted = max(1, min(math.ceil(needed), round(useful), self.most))
            if self._has_threads:
                wanted = min(
                    wanted, math.ceil(self._cpu / max(self._work, 1e-9) * self.workers + 0.3)
                )
            if not self._steps or self._has_threads:
                wanted = min(wanted, self._cores)
        self._too_many = self._too_many + 1 if wanted < self.workers and not waited else 0
        if wanted > self.workers and waited:
            self.workers = max(self.workers, min(wanted, self._room(pid)))
        elif self._too_many >= limits.AUTO_SPARE_BATCHES:
            self.workers, self._too_many = wanted, 0

    def _room(self, pid: int) -> int:
        """How many workers fit in memory, if each grows like this one."""
        if time.monotonic() > self._ceiling_at + 1:
            try:
                each = psutil.Process(pid).memory_full_info().uss
            except psutil.Error:
                return self.workers
            share = machine.memory().available / machine.local_ranks() * limits.AUTO_MEMORY_SHARE
            self._ceiling = self.workers + int(share / max(each, limits.WORKER_BYTES))
            self._ceiling_at = time.monotonic()
        return self._ceiling
