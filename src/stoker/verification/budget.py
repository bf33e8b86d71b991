"""Divides the time limit among loaders and runs."""

import time
from dataclasses import dataclass

#: The longest that a pass takes, when it is compared and when it is timed.
COMPARED_SECONDS, TIMED_SECONDS = 1.5, 2.0
#: A loader takes up to about this many passes.
PASSES = 20


@dataclass(frozen=True)
class Budget:
    """One loader's time. It aims at its share, and may take more for a slow batch."""

    #: By `time.monotonic()`: when all loaders must be done, and when this one should be.
    deadline: float
    target: float
    share: float

    @classmethod
    def of(cls, deadline: float, loaders_left: int, is_first: bool) -> "Budget":
        """The first loader is the one whose speed-up is reported, so it has two shares."""
        now = time.monotonic()
        share = max(0.0, deadline - now) * (1 + is_first) / (loaders_left + is_first)
        return cls(deadline, now + share, share)

    @property
    def left(self) -> float:
        return max(0.0, self.deadline - time.monotonic())

    @property
    def own_left(self) -> float:
        return max(0.0, self.target - time.monotonic())

    @property
    def reference_timeout(self) -> float:
        """For torch's first run. stoker's needs as long again, and may have kernels to compile."""
        return 0.4 * min(self.left, 2 * self.share)

    def pass_seconds(self, most: float) -> float:
        return min(most, self.share / PASSES)
