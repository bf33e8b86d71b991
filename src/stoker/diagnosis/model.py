"""How long a loop takes for each batch, from what its parts cost."""

from dataclasses import dataclass, replace

#: What torch's loader takes to receive a small batch from an idle worker, and to start workers.
IDLE_RECEIVING_SECONDS, START_SECONDS = 1e-3, 0.1
#: The same from a busy worker that has a core to itself.
BUSY_RECEIVING_SECONDS = 3e-3
#: What default collation takes for a sample of a few small arrays.
STACKING_SECONDS = 4e-6
#: Freeing a batch's shared memory falls in the step, and takes this share of its hand-over.
FREEING_SHARE = 0.08
#: Copying into memory that is mapped already.
COPY_SECONDS_A_BYTE = 0.2e-9


@dataclass(frozen=True)
class Costs:
    """Seconds a batch."""

    #: Making it: on the CPU, blocked, and handing it over.
    cpu: float
    blocked: float = 0.0
    sending: float = 0.0
    #: On the worker's other threads meanwhile, such as OpenCV's or OpenMP's.
    helping: float = 0.0
    #: In the training process. Most of `receiving` is a wait for the worker.
    receiving: float = 0.0
    sampler: float = 0.0
    startup: float = 0.0
    step: float = 0.0
    #: The CPU time of the step and of receiving.
    step_cpu: float = 0.0
    #: The share of batches that begin an epoch.
    firsts: float = 0.0
    workers: int = 0
    cores: float = 1.0

    @property
    def making(self) -> float:
        return self.cpu + self.blocked

    @property
    def on_cpu(self) -> float:
        return self.cpu + self.helping + self.sending + self.sampler + self.step_cpu

    @property
    def period(self) -> float:
        """The loop is as slow as the slowest of itself, its workers and the cores."""
        if not self.workers:
            return self.making + self.sampler + self.step + self.startup
        return max(self._loop, self._supply) + self.startup

    @property
    def keeps_up(self) -> bool:
        return self._supply <= self._loop

    @property
    def _loop(self) -> float:
        """Nothing overlaps the making of an epoch's first batch."""
        return self.step + self.receiving + self.sampler + self.making * self.firsts

    @property
    def _supply(self) -> float:
        """By the workers or the cores. Nothing overlaps an epoch's last step."""
        by_workers = (self.making + self.sending) / self.workers + self.step * self.firsts
        return max(by_workers, self.on_cpu / self.cores)

    def without(self, cpu: float, blocked: float) -> "Costs":
        """With less work. Receiving speeds up too, as it needs a reply from the busy worker."""
        left = max(0.0, 1 - cpu / self.cpu) if self.cpu else 1.0
        delay = max(0.0, self.receiving - IDLE_RECEIVING_SECONDS) * (1 - left)
        return replace(
            self,
            cpu=self.cpu * left,
            helping=self.helping * left,
            blocked=max(0.0, self.blocked - blocked),
            receiving=self.receiving - delay,
        )

    def with_cores(self, cores: float, handover: float) -> "Costs":
        """With no wait for a core, which also delays the worker's reply in receiving."""
        receiving = min(self.receiving, BUSY_RECEIVING_SECONDS + handover)
        return replace(self, cores=cores, receiving=receiving)

    def with_workers(self, workers: int, handover: float) -> "Costs":
        """`handover` is a guess at each side's cost, for a loader that had no workers."""
        if self.workers:
            return replace(self, workers=workers)
        used = self.step_cpu + handover
        return replace(self, workers=workers, sending=handover, receiving=handover, step_cpu=used)

    def fewest_workers(self, most: int, handover: float, slack: float = 1.03) -> int:
        """The fewest workers that come within `slack` of the best."""
        periods = {n: self.with_workers(n, handover).period for n in range(1, most + 1)}
        return next(n for n, period in periods.items() if period <= slack * min(periods.values()))


def handover_seconds(n_bytes: float, tensors: float) -> float:
    """torch's cost, on each side, for a batch that goes through fresh shared memory."""
    return 100e-6 + 100e-6 * tensors + n_bytes * 0.4e-9
