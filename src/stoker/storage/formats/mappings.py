"""Keeps this process's packs within the number of mappings that the system allows."""

import weakref
from functools import cache
from pathlib import Path

#: The rest is for libraries, threads, batches and the user's own files.
SHARE = 0.25
_LINUX_DEFAULT = 65_530

_reserved = 0


def reserve(count: int, owner: object) -> bool:
    """Whether `owner` may map this many files, for as long as it lives."""
    if _reserved + count > SHARE * _system_limit():
        return False
    _add(count)
    weakref.finalize(owner, _add, -count).atexit = False
    return True


def _add(count: int) -> None:
    global _reserved
    _reserved += count


@cache
def _system_limit() -> int:
    try:
        return int(Path("/proc/sys/vm/max_map_count").read_text())
    except (OSError, ValueError):
        return _LINUX_DEFAULT
