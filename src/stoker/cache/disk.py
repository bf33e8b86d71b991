"""The cache's tier on disk. No failure of it is an error: it is counted, and is a miss."""

import hashlib
import os
import stat
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from stoker import __version__, overlay
from stoker.cache import budget, disk_files, disk_space, file_systems
from stoker.cache.disk_files import Bytes, Damaged, Hit
from stoker.fallback import Tally

#: Reads are compared with the work that they saved each time that they add up to this.
TRIAL_SECONDS = 0.25
#: After this many losses in a row, results are neither read nor written for a while. One loss
#: may be only a stall.
LOSSES, PASS_BY_SECONDS = 3, 10.0
_FORMAT = f"1 {__version__}".encode()


def _empty(size: int) -> Bytes:
    return np.empty(size, np.uint8)


class NewEntry(NamedTuple):
    path: str
    parts: Sequence[Any]
    variant: int = 0
    #: What it took to make.
    seconds: float = 0.0


class Disk:
    def __init__(self, cache_dir: str | os.PathLike[str], limit: int | None = None) -> None:
        self.cache_dir, self.limit = os.path.abspath(os.path.expanduser(cache_dir)), limit
        #: Each user has a folder, and nothing outside it is ever changed.
        self.folder = os.path.join(self.cache_dir, f"stoker-{os.geteuid()}")
        self.job_start_ns = time.time_ns()
        #: Whether the latest reads had to wait for the device.
        self.is_cold = False
        self._exempt_in = self._losses = 0
        self._refused_until = self._slow_until = self._spent = self._saved = 0.0

    def path_of(self, key: bytes, version: bytes) -> str:
        """`version` is that of all the code that makes the result."""
        if self._exempt_in != os.getpid():
            overlay.exempt(self.folder)
            self._exempt_in = os.getpid()
        job = self.job_start_ns if key.startswith(file_systems.WHILE_MOUNTED) else 0
        text = b"%b %d %d %b%b" % (_FORMAT, job, len(version), version, key)
        name = hashlib.blake2b(text, digest_size=16).hexdigest()
        return f"{self.folder}/{name[:2]}/{name}"

    @property
    def is_slow(self) -> bool:
        """Whether results have lately taken longer to read than to make."""
        return time.monotonic() < self._slow_until

    @property
    def takes_more(self) -> bool:
        """False if it is plain that an entry would be refused."""
        return time.monotonic() >= self._refused_until

    def pays(self, size: int, seconds: float) -> bool:
        """Whether to write a result of this size, which took this long to make."""
        is_costly = size < seconds * budget.COPYING_BYTES_A_SECOND
        return is_costly and self.takes_more and not self.is_slow

    def compare(self, spent: float, saved: float, tally: Tally) -> None:
        """Note the seconds that some reads took, and those that their results took to make."""
        self._spent, self._saved = self._spent + spent, self._saved + saved
        if self._spent >= TRIAL_SECONDS:
            self._losses = self._losses + 1 if self._spent > self._saved else 0
            if self._losses >= LOSSES:
                tally.fell_back("the disk cache was slower than decoding")
                self._slow_until = time.monotonic() + PASS_BY_SECONDS
            self._spent = self._saved = 0.0

    def holds_file(self, key: bytes) -> bool:
        """Whether the file with this key is on the cache's own file system."""
        with suppress(OSError):
            return key.startswith(file_systems.name_of(os.stat(self.cache_dir).st_dev))
        return False

    def read(
        self,
        path: str,
        tally: Tally,
        allocate: Callable[[int], Bytes | None] = _empty,
    ) -> Hit | None:
        try:
            return disk_files.read(path, self.job_start_ns, allocate)
        except (FileNotFoundError, NotADirectoryError):
            pass
        except Damaged:
            tally.fell_back("an entry of the disk cache was damaged")
            with suppress(OSError):
                os.unlink(path)
        except OSError as error:
            tally.fell_back(f"the disk cache could not be read: {error.strerror or error}")
        return None

    def get(self, key: bytes, version: bytes, tally: Tally) -> Hit | None:
        """One result, unless the disk is being passed by."""
        if self.is_slow:
            return None
        start = time.perf_counter()
        if hit := self.read(self.path_of(key, version), tally):
            self.compare(time.perf_counter() - start, hit.seconds, tally)
        return hit

    def write(self, entries: Sequence[NewEntry], tally: Tally) -> None:
        """Those that there is room for."""
        if not (entries and self.takes_more):
            return
        sizes = [disk_files.HEADER_BYTES + size_of(entry.parts) for entry in entries]
        try:
            self._make_folder()
            admitted = disk_space.reserve(self.folder, sizes, self.limit, self.job_start_ns)
            for entry, has_room in zip(entries, admitted, strict=True):
                if has_room:
                    disk_files.write(*entry)
            problem = "" if all(admitted) else "is full"
        except FileNotFoundError:  # It was deleted just now, and the next write makes it again.
            return
        except OSError as error:
            problem = f"could not be written: {error.strerror or error}"
        if problem:
            tally.fell_back(f"the disk cache {problem}")
            self._refused_until = time.monotonic() + budget.RETRY_SECONDS

    def _make_folder(self) -> None:
        if not os.path.lexists(self.folder):
            os.makedirs(self.folder, 0o700, exist_ok=True)
        status = os.lstat(self.folder)
        if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.geteuid():
            raise PermissionError(f"{self.folder} is not a folder of this user's")


def size_of(parts: Sequence[Any]) -> int:
    return sum(memoryview(part).nbytes for part in parts)
