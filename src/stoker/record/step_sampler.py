"""Samples the training thread between batches, from the monitor's thread.

It runs no code on that thread and reads none of its variables, which could upset `torch.compile`
or keep a step's tensors alive.
"""

import time
from collections.abc import Iterable
from types import FrameType

from stoker import clocks
from stoker.inspection.code import thread_frames
from stoker.record.fetch_stats import FetchStats
from stoker.record.frames import SavedFrame, Stack, line_of
from stoker.record.loader_timer import LoaderTimer

#: Samples thin out from the first interval to the last, by one first interval for this many.
FIRST_INTERVAL, LAST_INTERVAL, SAMPLES_TO_THIN = 0.008, 0.1, 40
#: The last interval is also for loops whose steps take less than this share of their waits.
MINOR_STEPS = 0.1
MAX_DEPTH = 48


class StepSampler:
    def __init__(self) -> None:
        self._samples, self._last = 0, time.perf_counter()
        #: A step counts once it is over: after a `break`, what follows is no step.
        self._open: tuple[LoaderTimer, float, FetchStats] | None = None
        #: The last sample's stack, and whether the thread was known to be awake.
        self._seen: tuple[Stack, bool] | None = None
        self.interval = FIRST_INTERVAL

    def sample(self, timers: Iterable[LoaderTimer]) -> None:
        """A sample stands for half the gap on each side, as the GIL makes gaps uneven."""
        now = time.perf_counter()
        half, self._last = (now - self._last) / 2, now
        timers = [timer for timer in timers if not timer.is_background]
        self._count(half)
        self.settle()
        self._seen = self._look(timers)
        self._count(half)
        waited = sum(t.waited - t.overheads["first_batch"] for t in timers if t.batches > 1)
        if sum(timer.stepped for timer in timers) < MINOR_STEPS * waited:
            self.interval = LAST_INTERVAL
        else:
            self._samples += 1
            thinned = FIRST_INTERVAL * (1 + self._samples / SAMPLES_TO_THIN)
            self.interval = min(LAST_INTERVAL, thinned)

    def _look(self, timers: list[LoaderTimer]) -> tuple[Stack, bool] | None:
        timer = max((t for t in timers if t.is_in_step), key=lambda t: t.left_at, default=None)
        if timer is None or any(each.waiting_since for each in timers):
            return None
        if self._open is None or self._open[0] is not timer:
            self._open = timer, timer.left_at, FetchStats()
        ident, native_id = timer.thread_ids
        stack = _stack(thread_frames().get(ident), timer)
        return stack, clocks.is_asleep(native_id) is False

    def _count(self, seconds: float) -> None:
        if self._open and self._seen:
            stack, is_awake = self._seen
            self._open[2].add_stack(stack, seconds * is_awake, seconds * (not is_awake))

    def settle(self) -> None:
        if self._open and (timer := self._open[0]).left_at != self._open[1]:
            for stack, seconds in self._open[2].stacks.items():
                timer.steps.add_stack(stack, *seconds)
            self._open = None


def _stack(frame: FrameType | None, timer: LoaderTimer) -> Stack:
    """Without the calls that the whole loop is inside, such as `trainer.fit()`."""
    frames = []
    while frame is not None:
        code = frame.f_code
        if (code, frame.f_lasti) not in timer.outer_calls:
            place = code.co_filename, line_of(frame), code.co_qualname, code.co_firstlineno
            frames.append(SavedFrame(*place))
        frame = frame.f_back
    return tuple(reversed(frames))[:MAX_DEPTH]
