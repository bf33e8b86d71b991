"""Each batch's wait and step: exact up to a limit, and in bounded memory past it."""

from array import array
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from stoker.record.idle import Seconds, device_times
from stoker.record.schema import BatchTimes, Durations

EXACT_BATCHES = 100_000
MAX_POINTS = 4096
#: Quantiles past the limit come from a histogram of bins 2% wide, from 0.1 µs to a day.
BIN_RATIO, SMALLEST, BINS = 1.02, 1e-7, 1400


@dataclass(frozen=True)
class Downsampled:
    """Any number of durations. Each point stands for `stride` batches."""

    count: int = 0
    stride: int = 1
    sums: Seconds = field(default_factory=lambda: np.zeros(MAX_POINTS))
    peaks: Seconds = field(default_factory=lambda: np.zeros(MAX_POINTS))
    histogram: NDArray[np.int64] = field(default_factory=lambda: np.zeros(BINS, np.int64))

    def plus(self, values: Seconds) -> "Downsampled":
        count, stride = self.count + len(values), self.stride
        sums, peaks = self.sums.copy(), self.peaks.copy()
        while count > stride * MAX_POINTS:
            stride *= 2
            sums = np.pad(sums.reshape(-1, 2).sum(1), (0, MAX_POINTS // 2))
            peaks = np.pad(peaks.reshape(-1, 2).max(1), (0, MAX_POINTS // 2))
        points = np.arange(self.count, count) // stride
        sums += np.bincount(points, values, MAX_POINTS)
        np.maximum.at(peaks, points, values)
        bins = np.log(np.maximum(values, SMALLEST) / SMALLEST) / np.log(BIN_RATIO)
        found = np.bincount(np.minimum(bins.astype(np.int64), BINS - 1), minlength=BINS)
        return Downsampled(count, stride, sums, peaks, self.histogram + found)

    def quantile(self, share: float) -> float:
        found = int(np.searchsorted(self.histogram.cumsum(), share * self.count))
        return min(SMALLEST * BIN_RATIO ** (found + 0.5), float(self.peaks.max()))

    def to_json(self) -> Durations:
        sizes = np.minimum(self.count - np.arange(0, self.count, self.stride), self.stride)
        return {
            "total": self.sums.sum(),
            "mean": self.sums.sum() / self.count,
            "median": self.quantile(0.5),
            "p95": self.quantile(0.95),
            "max": self.peaks.max(),
            "stride": self.stride,
            "times": _rounded(self.sums[: len(sizes)] / sizes),
            "peaks": _rounded(self.peaks[: len(sizes)]),
        }


class Series:
    """The loop appends to `waits` and `steps`. A batch's step is appended when it is over."""

    def __init__(self, stall_threshold: float) -> None:
        self.stall_threshold = stall_threshold
        self.waits, self.steps = array("d"), array("d")
        #: By batch number: how long the GPU was idle, where that was measured.
        self.idle: dict[int, float] = {}
        self._waits, self._steps = Downsampled(), Downsampled()
        self._stalls, self._host_wait, self._on_device = 0, 0.0, False

    def __len__(self) -> int:
        return self._waits.count + len(self.waits)

    def downsampled(self, last_step: float = 0.0) -> "Series":
        """A copy that keeps only sums. A new object, as another thread may be reading."""
        waits, steps, host_wait = self._recent(last_step)
        other = Series(self.stall_threshold)
        other._waits, other._steps = self._waits.plus(waits), self._steps.plus(steps)
        other._stalls = self._stalls + int((waits > self.stall_threshold).sum())
        other._host_wait = self._host_wait + host_wait
        other._on_device = self._on_device or bool(self.idle)
        return other

    def to_json(self, last_step: float, exact: bool) -> BatchTimes:
        """`last_step` stands for a step that is not over. Without `exact`, it is quick to save."""
        whole = self.downsampled(last_step)
        if not self._waits.count and (exact or len(self) <= MAX_POINTS):
            waits, steps = map(_exact, self._recent(last_step)[:2])
        else:
            waits, steps = whole._waits.to_json(), whole._steps.to_json()
        return {
            "batches": len(whole),
            "n_stalls": whole._stalls,
            "host_wait": whole._host_wait,
            "on_device": whole._on_device,
            "wait": waits,
            "step": steps,
        }

    def times(self, part: Literal["wait", "step"], last_step: float) -> list[float]:
        """What `to_json` gives as the times of "wait" or "step", without the rest."""
        if self._waits.count:
            return self.to_json(last_step, exact=True)[part]["times"]
        waits, steps, _ = self._recent(last_step)
        return _rounded(steps if part == "step" else waits)

    def _recent(self, last_step: float) -> tuple[Seconds, Seconds, float]:
        # Slices are copies. The loop couldn't append to an array that NumPy was looking at.
        waits = np.array(self.waits[:])
        steps = np.append(self.steps[:], last_step)[: len(waits)]
        idle = {batch - self._waits.count: seconds for batch, seconds in self.idle.copy().items()}
        return *device_times(waits, steps, idle), float(waits.sum())


def _exact(values: Seconds) -> Durations:
    ordered = np.sort(values)
    positions = np.array([0.5, 0.95]) * (len(values) - 1)
    median, p95 = np.interp(positions, np.arange(len(values)), ordered)
    return {
        "total": values.sum(),
        "mean": values.mean(),
        "median": median,
        "p95": p95,
        "max": ordered[-1],
        "stride": 1,
        "times": _rounded(values),
        "peaks": None,
    }


def _rounded(values: Seconds) -> list[float]:
    return values.round(8).tolist()
