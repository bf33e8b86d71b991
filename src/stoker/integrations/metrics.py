"""The part of the training callbacks that no framework is needed for."""

from stoker.api.profile import Counters, profile
from stoker.record.options import STALL_THRESHOLD


class ProfilingCallback:
    """A profile that a framework starts and stops, and that is read in between."""

    def __init__(self, stall_threshold: float = STALL_THRESHOLD, quiet: bool = False) -> None:
        self._options = stall_threshold, quiet
        self._last, self._running = Counters(), False

    def start(self) -> None:
        self.stop()
        self.profile = profile(self._options[0], quiet=self._options[1]).__enter__()
        self._last, self._running = Counters(), True

    def stop(self) -> None:
        if self._running:
            self._running = False
            self.profile.__exit__()

    def metrics(self) -> dict[str, float]:
        """The wait and the stalls since the last call, named for a logger."""
        if not self._running:
            return {}
        now = self.profile.counters()
        batches, stalls, wait, step = (a - b for a, b in zip(now, self._last, strict=True))
        self._last = now
        if batches <= 0 or wait <= 0 or step < 0:
            return {}
        return {
            "stoker/data_wait_fraction": wait / (wait + step),
            "stoker/wait_ms": 1e3 * wait / batches,
            "stoker/stalls": stalls,
        }
