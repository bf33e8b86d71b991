"""How long a loop takes for each batch, from what its parts cost."""

from dataclasses import dataclass, replace

#: What torch's loader takes to receive a small batch from an idle worker, and to start workers.
IDLE_RECEIVING_SECONDS, START_SECONDS = 1e-3, 0.1


@dataclass(frozen=True)
class Costs:
    """Seconds a batch."""

    #: Making it: on the CPU, blocked, and handing it over.
    cpu: float
    blocked: float = 0.0
    sending: float = 0.0
    #: In the training process.
    receiving: float = 0.0
    sampler: float = 0.0
    startup: float = 0.0
    step: float = 0.0
    step_cpu: float = 0.0
    workers: int = 0
    cores: float = 1.0

    @property
    def making(self) -> float:
        return self.cpu + self.blocked

    @property
    def period(self) -> float:
        """The loop is as slow as the slowest of itself, its workers and the cores."""
        if not self.workers:
            return self.making + self.sampler + self.step + self.startup
        loop = self.step + self.receiving + self.sampler
        supply = (self.making + self.sending) / self.workers
        on_cpu = self.cpu + self.sending + self.receiving + self.sampler + self.step_cpu
        return max(loop, supply, on_cpu / self.cores) + self.startup

    def without(self, cpu: float, blocked: float) -> "Costs":
        """Receiving a batch takes a word from its worker, which is slower while that works."""
        left = max(0.0, self.cpu - cpu)
        delay = max(0.0, self.receiving - IDLE_RECEIVING_SECONDS) * (1 - left / (self.cpu or 1))
        blocked = max(0.0, self.blocked - blocked)
        return replace(self, cpu=left, blocked=blocked, receiving=self.receiving - delay)

    def with_workers(self, workers: int, handover: float) -> "Costs":
        """`handover` is a guess at each side's cost, for a loader that had no workers."""
        if self.workers:
            return replace(self, workers=workers)
        return replace(self, workers=workers, sending=handover, receiving=handover)

    def fewest_workers(self, most: int, handover: float, slack: float = 1.03) -> int:
        """The least that come within `slack` of the best."""
        periods = {n: self.with_workers(n, handover).period for n in range(1, most + 1)}
        return next(n for n, period in periods.items() if period <= slack * min(periods.values()))


def handover_seconds(n_bytes: float, tensors: float) -> float:
    """torch's cost, on each side, for a batch that goes through fresh shared memory."""
    return 100e-6 + 100e-6 * tensors + n_bytes * 0.4e-9
