"""Samples the stacks of the threads that are fetching, in this process.

Time on the CPU is sampled by a timer signal. Time blocked is sampled by a thread, which is fair
there because a blocked thread has let go of the GIL. That thread runs only for loaders that do
block, and replaces the timer off the main thread and off Linux.
"""

import os
import random
import threading
import time
from collections import defaultdict
from types import FrameType
from typing import NamedTuple

from stoker import clocks
from stoker.inspection.code import thread_frames
from stoker.record import stacks
from stoker.record.cpu_timer import CpuTimer
from stoker.record.fetch_stats import FetchStats, StackSeconds
from stoker.record.safety import never_raises

#: A sample costs about 60 µs. They thin out once there are enough of them.
FIRST_INTERVAL, LAST_INTERVAL, SAMPLES_TO_THIN = 0.004, 0.02, 500
#: While it finds nothing blocked, the thread doubles its interval, up to this.
BUSY_INTERVAL = 0.04
#: The thread ends after this long with nothing to watch.
IDLE_SECONDS = 1.0


class _SampledThread(NamedTuple):
    stats: FetchStats
    sampled: StackSeconds
    native_id: int
    has_timer: bool


def _no_time() -> list[float]:
    return [0.0, 0.0]


class StackSampler:
    def __init__(self) -> None:
        self._timer: CpuTimer | None = None
        self._timer_tried = False
        self._timed: _SampledThread | None = None
        self._watched: dict[int, _SampledThread] = {}
        self._wake = threading.Event()
        self._thread: threading.Thread | None = None

    def start(self, stats: FetchStats, blocks: bool) -> StackSeconds:
        """Sample the calling thread into what this returns. Inputs are noted in `stats`."""
        timer = self._own_timer()
        thread = _SampledThread(
            stats, defaultdict(_no_time), threading.get_native_id(), bool(timer)
        )
        if timer is not None:
            self._timed = thread
            timer.arm(stats.interrupts)
        if blocks or timer is None:
            self._watched[threading.get_ident()] = thread
            self._wake_thread()
        return thread.sampled

    def stop(self) -> None:
        self._watched.pop(threading.get_ident(), None)
        if timer := self._own_timer():
            timer.disarm()
            self._timed = None

    def _own_timer(self) -> CpuTimer | None:
        if threading.current_thread() is not threading.main_thread():
            return None
        if not self._timer_tried:
            self._timer_tried = True
            self._timer = CpuTimer.create(self._on_timer)
        return self._timer

    @never_raises
    def _on_timer(self, frame: FrameType, seconds: float) -> None:
        timed = self._timed
        if timed and (stack := stacks.capture(frame, timed.stats, True)) is not None:
            timed.stats.interrupts += 1
            timed.sampled[stack][0] += seconds

    def _wake_thread(self) -> None:
        if not self._wake.is_set():
            self._wake.set()
        if self._thread is None or not self._thread.is_alive():
            self._thread = threading.Thread(target=self._watch, name="stoker-sampler", daemon=True)
            self._thread.start()

    @never_raises
    def _watch(self) -> None:
        jitter = random.Random(0)  # Even intervals could fall in step with the fetches.
        samples, interval = 0, FIRST_INTERVAL
        while self._wake.wait(IDLE_SECONDS):
            self._wake.clear()
            while self._watched:
                start = time.perf_counter()
                time.sleep(interval * jitter.uniform(0.1, 1.9))
                samples += 1
                if self._sample(time.perf_counter() - start):
                    interval = min(BUSY_INTERVAL, 2 * interval)
                else:
                    interval = min(LAST_INTERVAL, FIRST_INTERVAL * (1 + samples / SAMPLES_TO_THIN))

    def _sample(self, seconds: float) -> bool:
        """Return whether it found only a thread that computes, and so is left to the timer."""
        is_busy = False
        for ident, (stats, sampled, native_id, has_timer) in list(self._watched.items()):
            frame = thread_frames().get(ident)
            stack = stacks.capture(frame, stats, False) if frame else None
            del frame
            if stack is None:
                continue
            # Asking lets go of the GIL, so a thread that only waited for this one shows as awake.
            asleep = clocks.is_asleep(native_id)
            if has_timer and asleep is False:
                is_busy = len(self._watched) == 1
                continue
            sampled[stack][0] += 0.0 if asleep or has_timer else seconds
            sampled[stack][1] += 0.0 if asleep is False else seconds
        return is_busy


stack_sampler = StackSampler()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=stack_sampler.__init__)  # type: ignore[misc]
