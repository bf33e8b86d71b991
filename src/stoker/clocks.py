"""What the system knows about a thread: its time on a core, in the run queue, and asleep."""

import os
import sys
import threading
from time import perf_counter, process_time, thread_time
from typing import NamedTuple

if sys.platform == "linux":
    from resource import RUSAGE_THREAD, getrusage


class Reading(NamedTuple):
    """Seconds. `queued` is None where the system doesn't count the wait for a core."""

    wall: float
    cpu: float
    queued: float | None
    #: CPU time of all the threads of the process.
    process_cpu: float
    #: How often the thread went to sleep.
    sleeps: int

    def since(self, start: "Reading") -> "Reading":
        wall, cpu, sleeps = self.wall - start.wall, self.cpu - start.cpu, self.sleeps - start.sleeps
        queued = None
        if self.queued is not None and start.queued is not None:
            # A thread that never slept lost the rest to other work. That includes a hypervisor's,
            # which the run queue doesn't show, and which would otherwise pass for slow storage.
            queued = self.queued - start.queued if sleeps else wall - cpu
        return Reading(wall, cpu, queued, self.process_cpu - start.process_cpu, sleeps)


class _ThreadFile:
    """A file of /proc about the calling thread, kept open because opening costs most."""

    def __init__(self, name: str) -> None:
        try:
            self._descriptor = os.open(f"/proc/thread-self/{name}", os.O_RDONLY)
        except OSError:
            self._descriptor = -1

    def number(self, position: int) -> int | None:
        try:
            return int(os.pread(self._descriptor, 128, 0).split()[position])
        except (OSError, AttributeError, IndexError, ValueError):
            return None

    def __del__(self, close: object = os.close) -> None:
        if self._descriptor >= 0:
            close(self._descriptor)  # type: ignore[operator]


_files = threading.local()


def _number(name: str, position: int) -> int | None:
    files = vars(_files)
    if name not in files:
        files[name] = _ThreadFile(name)
    return files[name].number(position)


def read() -> Reading:
    """The calling thread's clocks."""
    queued = _number("schedstat", 1)
    if queued is None:
        return Reading(perf_counter(), thread_time(), None, process_time(), 0)
    sleeps = getrusage(RUSAGE_THREAD).ru_nvcsw
    return Reading(perf_counter(), thread_time(), queued / 1e9, process_time(), sleeps)


def bytes_read() -> int | None:
    """All that the calling thread has read, from storage or from the page cache."""
    return _number("io", 1)


def is_asleep(native_id: int) -> bool | None:
    """Whether a thread of this process is blocked, and neither on a core nor waiting for one."""
    try:
        with open(f"/proc/self/task/{native_id}/stat", "rb", buffering=0) as file:
            return file.read(128).rpartition(b")")[2].split()[0] != b"R"
    except (OSError, IndexError):
        return None


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: vars(_files).clear())
