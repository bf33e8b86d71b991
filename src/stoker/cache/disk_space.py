"""Keeps a cache folder within its size, for all the jobs that write to it.

A file in the folder counts the bytes that have been reserved. A kill or a deletion can only leave
that count too high, and the entries are counted again before any is dropped.
"""

import os
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from struct import Struct

#: The default size is half of the room on the disk, up to this.
DEFAULT_MAX_BYTES = 100 * 10**9
#: Left free whatever size the user gives: a tenth of the disk up to this, and of its inodes.
MAX_RESERVE_BYTES = 20 * 10**9
#: Counting the entries is slow, so this share of the size is dropped at once.
DROPPED_SHARE = 0.1
#: A folder that is full of entries in use is counted again after this long.
FULL_SECONDS = 600
#: Another job may have been stopped while it had the lock.
LOCK_SECONDS = 1.0
_BLOCK = 4096
#: Bytes in use; and the start of the latest job that found nothing to drop, and when that was.
_USAGE = Struct("3q")
_SHARD, _ENTRY = re.compile(r"[0-9a-f]{2}"), re.compile(r"[0-9a-f]{32}(\.[0-9a-f]+\.tmp)?")


def reserve(folder: str, sizes: Sequence[int], limit: int | None, job_start_ns: int) -> list[bool]:
    """Whether each new entry has room. Those that were used since the job's start stay."""
    sizes = list(map(_in_blocks, sizes))
    with _locked(os.path.join(folder, "usage")) as file:
        saved = os.pread(file, _USAGE.size + 1, 0)
        used, full_for, full_at = _USAGE.unpack(saved) if len(saved) == _USAGE.size else (-1, 0, 0)
        is_full = job_start_ns <= full_for and 0 <= time.time() - full_at < FULL_SECONDS
        if used < 0 or (not is_full and _room(folder, used, limit) < sum(sizes)):
            used = _make_room(folder, sum(sizes), limit, job_start_ns)
            if _room(folder, used, limit) < sum(sizes):
                full_for, full_at = job_start_ns, int(time.time())
        room, admitted = _room(folder, used, limit), []
        for size in sizes:
            admitted.append(size <= room)
            if size <= room:
                room, used = room - size, used + size
        os.pwrite(file, _USAGE.pack(used, full_for, full_at), 0)
        if len(saved) > _USAGE.size:
            os.ftruncate(file, _USAGE.size)
    return admitted


def _room(folder: str, used: int, limit: int | None) -> int:
    disk = os.statvfs(folder)
    free = disk.f_bavail * disk.f_frsize
    if limit is None:
        limit = min(DEFAULT_MAX_BYTES, (free + used) // 2)
    if disk.f_favail < disk.f_files // 10:
        limit = min(limit, used)
    reserved = min(disk.f_blocks * disk.f_frsize // 10, MAX_RESERVE_BYTES)
    return min(limit - used, free - reserved)


def _make_room(folder: str, wanted: int, limit: int | None, job_start_ns: int) -> int:
    """Drop the entries that have been unused for longest, and say how many bytes are left."""
    entries = sorted(_entries(folder))
    used = sum(size for _, size, _ in entries)
    room = _room(folder, used, limit)
    if room >= wanted:
        return used
    target = used - max(wanted - room, int(used * DROPPED_SHARE))
    for used_at, size, path in entries:
        if used <= target or used_at >= job_start_ns:
            break
        with suppress(FileNotFoundError):
            os.unlink(path)
        used -= size
    return used


def _entries(folder: str) -> Iterator[tuple[int, int, str]]:
    """Each one's last use, size and path, and those of the files that killed writers left."""
    for shard in filter(_SHARD.fullmatch, os.listdir(folder)):
        with suppress(FileNotFoundError), os.scandir(os.path.join(folder, shard)) as files:
            for file in files:
                with suppress(FileNotFoundError):
                    if _ENTRY.fullmatch(file.name):
                        status = file.stat(follow_symlinks=False)
                        yield status.st_mtime_ns, _in_blocks(status.st_size), file.path


def _in_blocks(size: int) -> int:
    """An empty file counts too, or one that a killed writer left might never be dropped."""
    return max(1, -(-size // _BLOCK)) * _BLOCK


@contextmanager
def _locked(path: str) -> Iterator[int]:
    """The system frees the lock if its holder is killed. It keeps threads apart too."""
    import fcntl  # Windows lacks it, and has no cache.

    file = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
    try:
        start = time.monotonic()
        while True:
            with suppress(BlockingIOError):
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            if (waited := time.monotonic() - start) > LOCK_SECONDS:
                raise TimeoutError("another process has it locked")
            time.sleep(waited / 4)
        try:
            yield file
        finally:
            fcntl.flock(file, fcntl.LOCK_UN)  # A child that was forked meanwhile has the file too.
    finally:
        os.close(file)
