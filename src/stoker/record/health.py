"""Memory, descriptors and CPU throttling over time, for the process and its workers."""

import sys
import time
from collections.abc import Iterable
from contextlib import suppress

import psutil

from stoker import machine
from stoker.cache import budget
from stoker.record.health_schema import Health, HealthSample, MemorySample, ProcessMemory

MAX_SAMPLES = 256
#: Reading PSS and USS takes 10 ms a process, and may use this share of the time.
MEMORY_SHARE, FIRST_MEMORY_SECONDS = 0.002, 10.0


class HealthLog:
    def __init__(self) -> None:
        self._process = psutil.Process()
        self._samples: list[HealthSample] = []
        self._memory: list[MemorySample] = []
        self._gap = self._due = 0.0
        self._memory_due = time.perf_counter() + FIRST_MEMORY_SECONDS
        self._throttled = _throttled_seconds()
        self._shared_free = machine.shared_memory_free()

    def sample(self, seconds: float, batches: int, workers: Iterable[tuple[str, int]]) -> None:
        if seconds >= self._due:
            info = self._process.memory_info()
            descriptors = _descriptors(self._process)
            self._samples.append(
                {"time": seconds, "batches": batches, "rss": info.rss, "descriptors": descriptors}
            )
            if len(self._samples) > MAX_SAMPLES:
                self._samples = self._samples[::2]
                self._gap = seconds / len(self._samples)
            self._due = seconds + self._gap
        if time.perf_counter() >= self._memory_due:
            start = time.thread_time()
            processes = {name: _usage(pid) for name, pid in [("main", self._process.pid), *workers]}
            found = {name: usage for name, usage in processes.items() if usage}
            self._memory.append({"time": seconds, "processes": found})
            self._memory = self._memory[:: 1 + (len(self._memory) > MAX_SAMPLES)]
            pause = (time.thread_time() - start) / MEMORY_SHARE
            self._memory_due = time.perf_counter() + max(pause, self._gap)

    def to_json(self) -> Health:
        memory = machine.memory()
        return {
            "samples": list(self._samples),
            "memory": list(self._memory),
            "available": memory.available,
            "cache_room": max(0, budget.room(memory, by_share=True)),
            "shared_free": self._shared_free,
            "descriptor_limit": _descriptor_limit(),
            "throttled": _throttled_seconds() - self._throttled,
        }


def _usage(pid: int) -> ProcessMemory | None:
    with suppress(psutil.Error):
        process = psutil.Process(pid)
        info = process.memory_full_info()
        return {
            "rss": info.rss,
            "pss": getattr(info, "pss", None),
            "uss": info.uss,
            "shared": getattr(info, "shared", None),
            "descriptors": _descriptors(process),
        }
    return None


def _descriptors(process: psutil.Process) -> int | None:
    return process.num_fds() if sys.platform != "win32" else None


def _throttled_seconds() -> float:
    stats = [machine.counters(group / "cpu.stat") for group in machine.cgroups("cpu")]
    each = (s.get("throttled_usec", 0) / 1e6 + s.get("throttled_time", 0) / 1e9 for s in stats)
    return max(each, default=0.0)


def _descriptor_limit() -> int | None:
    if sys.platform == "win32":
        return None
    import resource

    return resource.getrlimit(resource.RLIMIT_NOFILE)[0]
