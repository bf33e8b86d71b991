"""What this process may really use: cores, memory, shared memory and descriptors.

Limits of every enclosing cgroup count, version 1 or 2. What the system can't tell is None.
"""

import os
import shutil
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import psutil

CGROUP_ROOT = Path("/sys/fs/cgroup")
OWN_CGROUPS = Path("/proc/self/cgroup")
OWN_MAPPINGS = Path("/proc/self/maps")


@dataclass(frozen=True)
class Memory:
    """Bytes, under the tightest limit."""

    total: int
    #: Free, or held by the page cache and so reclaimable.
    available: int
    #: Shared memory in use by all processes under that limit.
    shared: int


def cores() -> float:
    """The cores that affinity and CPU quotas leave to this process and its siblings."""
    if hasattr(os, "sched_getaffinity"):
        count = float(len(os.sched_getaffinity(0)))
    else:
        count = float(os.cpu_count() or 1)
    for group in cgroups("cpu"):
        quota = _numbers(group / "cpu.max") or (
            _numbers(group / "cpu.cfs_quota_us") + _numbers(group / "cpu.cfs_period_us")
        )
        if len(quota) == 2:
            count = min(count, quota[0] / quota[1])
    return count


def local_ranks() -> int:
    """How many ranks of this job run on this node."""
    for name in ("LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "SLURM_NTASKS_PER_NODE"):
        if (value := os.environ.get(name, "")).isdigit():
            return max(1, int(value))
    return 1


def own_cores() -> int:
    """This rank's share of the cores, at least one."""
    return max(1, round(cores() / (1 if _is_bound_to_own_cores() else local_ranks())))


def _is_bound_to_own_cores() -> bool:
    """Whether srun has given this task its own cores, and it starts no further ranks."""
    each = os.environ.get("SLURM_CPUS_PER_TASK", "")
    is_task = "SLURM_STEP_ID" in os.environ and "LOCAL_WORLD_SIZE" not in os.environ
    return is_task and each.isdigit() and cores() < int(each) * local_ranks()


def memory() -> Memory:
    host = psutil.virtual_memory()
    limits = [Memory(host.total, host.available, getattr(host, "shared", 0))]
    for group in cgroups("memory"):
        # Past memory.high a process is not killed, but it is slowed to a crawl.
        names = ("memory.max", "memory.high", "memory.limit_in_bytes")
        limit = sorted(number for name in names for number in _numbers(group / name))
        used = _numbers(group / "memory.current") or _numbers(group / "memory.usage_in_bytes")
        if limit and used and limit[0] < host.total:
            stat = counters(group / "memory.stat")
            prefix = "total_" if "total_inactive_file" in stat else ""
            files, active, shared = (
                stat.get(prefix + name, 0) for name in ("inactive_file", "active_file", "shmem")
            )
            limits.append(Memory(limit[0], max(0, limit[0] - used[0] + files + active), shared))
    return min(limits, key=lambda limit: limit.available)


def shared_memory_free() -> int | None:
    """Free bytes in /dev/shm, where torch's workers put their batches."""
    return shutil.disk_usage("/dev/shm").free if os.path.isdir("/dev/shm") else None


def is_shared(address: int) -> bool:
    """Whether an address lies in a shared mapping. True if the system can't tell."""
    for line in _text(OWN_MAPPINGS).splitlines():
        span, permissions, _ = line.split(" ", 2)
        start, end = span.split("-")
        if int(start, 16) <= address < int(end, 16):
            return permissions.endswith("s")
    return True


def address_space() -> int | None:
    """Bytes that `ulimit -v` still allows this process to map. None if there is no limit."""
    if sys.platform != "linux":
        return None
    process = psutil.Process()
    limit = process.rlimit(psutil.RLIMIT_AS)[0]
    return None if limit == psutil.RLIM_INFINITY else max(0, limit - process.memory_info().vms)


@cache
def cgroups(controller: str) -> tuple[Path, ...]:
    """The folders of the cgroups that hold this process, innermost first."""
    folders: list[Path] = []
    for line in _text(OWN_CGROUPS).splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            own = Path(path.lstrip("/"))
            folders += [CGROUP_ROOT / controllers / part for part in (own, *own.parents)]
    return tuple(folder for folder in folders if folder.is_dir())


def counters(file: Path) -> dict[str, int]:
    """A cgroup file of `name value` lines, such as cpu.stat. Empty if it is absent."""
    rows = (line.split() for line in _text(file).splitlines())
    return {row[0]: int(row[1]) for row in rows if len(row) == 2 and row[1].isdigit()}


def _numbers(file: Path) -> list[int]:
    """The file's numbers, or none if it says that there is no limit ("max", or -1)."""
    words = _text(file).split()
    return [int(word) for word in words] if all(word.isdigit() for word in words) else []


def _text(file: Path) -> str:
    try:
        return file.read_text()
    except OSError:
        return ""
