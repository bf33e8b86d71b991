"""The files that a call of the user's function reads, so that a hit can check them.

Python's audit hook shows those that Python opens. `watching` adds those of native readers.
"""

import os
import re
import stat
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

from stoker.cache import read_errors
from stoker.cache.keys import is_by_content, key_of_bytes, key_of_identity
from stoker.patching.patches import fetch

#: Reads that come to less, as a reply through a pipe does, are not taken for those of a file.
FILE_BYTES = 1024
#: A file that was written a moment ago has no identity yet. Up to this size its content is hashed.
HASHED_BYTES = 2**22
#: The system's files, and those of libraries and imports.
_NO_INPUT = re.compile(r"/(proc|sys|dev(?!/shm))/|.*[/\\](site|dist)-packages[/\\]|.*\.pyc?$")
_ABSENT, _PRESENT = b"absent", b"present"


class Opened:
    """What one call has reached."""

    def __init__(self) -> None:
        #: By path, and whether its content counts: its identity. None if it is still changing.
        self.files: dict[tuple[str, bool], bytes | None] = {}
        self.written: set[str] = set()
        self.has_read_a_file = self.has_unseeded_generator = self.has_failed_read = False
        #: What the system says that the call's thread has read.
        self.bytes_read = 0

    def note(self, path: str, is_read: bool) -> None:
        is_input = not (_NO_INPUT.match(path) or path in self.written)
        if is_input and (path, is_read) not in self.files:
            self.files[path, is_read] = None  # Hashing opens it, which is noted too.
            self.files[path, is_read] = identity = _identity(path, is_read) or _content(path)
            self.has_read_a_file |= is_read and identity != _ABSENT

    @property
    def has_read_unseen(self) -> bool:
        return self.bytes_read >= FILE_BYTES and not self.has_read_a_file


#: By thread.
_calls: dict[int, Opened] = {}


@contextmanager
def noting() -> Iterator[Opened]:
    _start_auditing()
    before = _bytes_read()
    _calls[threading.get_ident()] = opened = Opened()
    try:
        yield opened
    finally:
        note_failure()
        _calls.pop(threading.get_ident(), None)
        opened.bytes_read = _bytes_read() - before


def running() -> list[Opened]:
    """A thread that fetches nothing may be working for any call, as those of zarr do."""
    if own := _calls.get(threading.get_ident()):
        return [own]
    return [] if fetch.active else list(_calls.values())


def note(sources: Iterable[Any], is_read: bool = True) -> None:
    for opened in running():
        for path in _paths(sources):
            opened.note(path, is_read)


def note_failure(is_reported: bool = False) -> None:
    """Right after a reader has run, as much else clears the trace."""
    for opened in running():
        opened.has_failed_read |= read_errors.occurred() or is_reported


def are_unchanged(files: dict[tuple[str, bool], bytes | None]) -> bool:
    return all(
        known == (_content(path) if known and is_by_content(known) else _identity(path, is_read))
        for (path, is_read), known in files.items()
    )


def _paths(sources: Iterable[Any]) -> list[str]:
    return [os.fsdecode(it) for it in sources if isinstance(it, str | os.PathLike)]


def _identity(path: str, is_read: bool) -> bytes | None:
    """A folder is known as a file is: its times change with its list of names."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return _ABSENT
    if not is_read:
        return _PRESENT
    mode = stat.S_IFREG if stat.S_ISDIR(status.st_mode) else status.st_mode
    times = status.st_mtime_ns, status.st_ctime_ns
    return key_of_identity(mode, status.st_dev, status.st_ino, status.st_size, *times)


def _content(path: str) -> bytes | None:
    with suppress(OSError):
        status = os.stat(path)
        if stat.S_ISDIR(status.st_mode):
            return key_of_bytes(b"/".join(os.listdir(os.fsencode(path))))
        if stat.S_ISREG(status.st_mode) and status.st_size <= HASHED_BYTES:
            with open(path, "rb") as file:
                return key_of_bytes(file.read())
    return None


@cache
def _start_auditing() -> None:
    """A hook can't be removed, so only a program that has a pure function gets one."""
    sys.addaudithook(_audit)
    os.register_at_fork(after_in_child=_calls.clear)


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if not _calls:
        return
    if event == "open" and arguments[2] & (os.O_WRONLY | os.O_TRUNC | os.O_APPEND | os.O_EXCL):
        for opened in running():
            opened.written.update(_paths(arguments[:1]))
    elif event in ("open", "sqlite3.connect"):
        note(arguments[:1])
    elif event in ("os.listdir", "os.scandir") and not _is_import():
        note([arguments[0] or os.curdir])
    elif event == "subprocess.Popen":
        note(arguments[1][1:])


def _is_import() -> bool:
    """It lists the script's own folder, where logs and checkpoints come and go."""
    caller = sys._getframe(1).f_back
    return caller is not None and caller.f_code.co_filename.startswith("<frozen importlib")


def _bytes_read() -> int:
    """0 where the system doesn't count them."""
    with suppress(OSError), open("/proc/thread-self/io", "rb", buffering=0) as counts:
        return int(counts.read(64).split()[1])
    return 0
