"""Keeps the list of skipped samples, and stops an epoch that loses too many."""

import warnings

from stoker.loader import limits
from stoker.loader.execution.jobs import BatchInfo, Skipped


class Skips:
    def __init__(self, share: float, samples: int | None) -> None:
        """`samples` is the size of the epoch, where known."""
        self._share, self._samples = share, samples
        self._in_a_row = self._last_batch = 0
        self.listed: list[Skipped] = []

    def note(self, info: BatchInfo, batches: int, batch_size: int) -> None:
        """Take the skipped samples of the epoch's batch number `batches`, counted from 1."""
        if not self.listed:
            warnings.warn(
                f"Skipping {_describe(info.skipped[0])}. loader.skipped lists all such samples.",
                stacklevel=4,
            )
        self.listed += info.skipped
        unbroken = not info.samples and batches == self._last_batch + 1
        self._in_a_row = len(info.skipped) + (self._in_a_row if unbroken else 0)
        self._last_batch = batches
        if self._share < 1 and self._in_a_row >= limits.SKIPPED_IN_A_ROW:
            self._stop(f"the last {self._in_a_row:,} in a row")
        total = self._samples or max(
            batches * batch_size + len(self.listed), limits.SKIPPED_IN_A_ROW
        )
        floor = min(limits.SKIPPED_FLOOR, total // 2) if self._share == limits.SKIPPED_SHARE else 0
        if len(self.listed) > max(self._share * total, floor):
            self._stop(f"over {self._share:.0%} of the epoch's")

    def _stop(self, how_many: str) -> None:
        raise RuntimeError(
            f"{len(self.listed):,} samples were skipped, {how_many}, so the loader stops. The last "
            f"was {_describe(self.listed[-1])}. Mend those in loader.skipped, or raise max_skipped."
        )


def _describe(sample: Skipped) -> str:
    path = f" ({sample.path})" if sample.path else ""
    return f"index {sample.index!r}{path}: {sample.error}"
