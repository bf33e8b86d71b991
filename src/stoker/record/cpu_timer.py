"""A timer that interrupts the main thread only while it is on a core. Linux only.

A sampling thread sees a busy thread only when it lets go of the GIL, which would charge Python
code to the next call that releases it. A signal has no such bias. It must not be a wall-clock
signal, though: that would cut the user's reads short, and a FUSE mount cancels them.
"""

import ctypes
import random
import signal
import sys
import threading
import time
from collections.abc import Callable
from types import FrameType

#: Linux's id for the calling thread's user and system time. It advances by whole scheduler ticks,
#: as the timer does, so a long C call that delays the handler still gets its exact count of ticks.
TICK_CLOCK = -4
#: A sample costs about 60 µs, so they thin out once a loader has this many in a process.
FIRST_INTERVAL_NS, LATER_INTERVAL_NS, SAMPLES_TO_THIN = 3_500_000, 13_000_000, 60
#: Each further sample lengthens the interval by this much, up to the last.
THINNING_NS, LAST_INTERVAL_NS = 100_000, 47_000_000
SIGEV_THREAD_ID = 4

_Times = ctypes.c_long * 4
_DISARMED = _Times()


class _Event(ctypes.Structure):
    """`struct sigevent`."""

    _fields_ = (
        ("value", ctypes.c_void_p),
        ("signal", ctypes.c_int),
        ("notify", ctypes.c_int),
        ("thread", ctypes.c_int),
        ("padding", ctypes.c_char * 48),
    )


class CpuTimer:
    """Calls `sample(frame, cpu_seconds)` on the main thread, between `arm` and `disarm`."""

    def __init__(self, sample: Callable[[FrameType, float], None]) -> None:
        self._sample = sample
        self._last: float | None = None
        self._id = ctypes.c_void_p()
        self._phase = random.Random(0)
        # PyDLL keeps the GIL: these calls take a microsecond, and winning it back can take 5 ms.
        libc = ctypes.PyDLL(None)
        self._library = libc if hasattr(libc, "timer_create") else ctypes.PyDLL("librt.so.1")
        # SIGURG is ignored by default, so a late one can't kill a process that dropped the handler.
        event = _Event(None, signal.SIGURG, SIGEV_THREAD_ID, threading.get_native_id())
        if self._library.timer_create(TICK_CLOCK, ctypes.byref(event), ctypes.byref(self._id)):
            raise OSError("the system has no timer for a thread's CPU time")
        signal.signal(signal.SIGURG, self)
        signal.siginterrupt(signal.SIGURG, False)

    @classmethod
    def create(cls, sample: Callable[[FrameType, float], None]) -> "CpuTimer | None":
        """None where the system has no such timer, or the script uses the signal itself."""
        if sys.platform != "linux":
            return None
        handler = signal.getsignal(signal.SIGURG)
        try:
            return cls(sample) if handler is signal.SIG_DFL or isinstance(handler, cls) else None
        except (OSError, ValueError):
            return None

    def arm(self, samples: int) -> None:
        self._last = time.clock_gettime(TICK_CLOCK)
        interval, first = FIRST_INTERVAL_NS, 1
        if samples >= SAMPLES_TO_THIN:
            # A random start, as if the timer had been running, so that all of a batch is seen.
            interval = min(LAST_INTERVAL_NS, LATER_INTERVAL_NS + samples * THINNING_NS)
            first = self._phase.randrange(1, interval)
            self._last -= (interval - first) / 1e9
        self._library.timer_settime(self._id, 0, _Times(0, interval, 0, first), None)

    def disarm(self) -> None:
        self._library.timer_settime(self._id, 0, _DISARMED, None)
        self._last = None

    def __call__(self, number: int, frame: FrameType | None) -> None:
        last = self._last
        if last is not None and frame is not None:
            self._last = now = time.clock_gettime(TICK_CLOCK)
            self._sample(frame, now - last)
