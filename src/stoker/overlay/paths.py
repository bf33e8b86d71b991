"""Finds where a path of the script's really leads."""

import errno
import os
import sys
from functools import lru_cache
from typing import Any, NamedTuple

from stoker.overlay import real
from stoker.overlay.journal import Journal

MAX_LINKS = 40
FOLDERS_KEPT = 100_000


class TranslatedPath(str):
    """A path that was translated already, which a library may hand on to `open`."""


class ResolvedPath(NamedTuple):
    #: The last name, in the real folder that the rest of the path leads to.
    slot: str
    #: The file that the script sees there. It may not exist, and is None if the script removed it.
    actual: str | None
    #: The system would find the same file by the path as it was given.
    is_direct: bool


class PathResolver:
    def __init__(self, journal: Journal) -> None:
        self._journal, self._version = journal, 0
        self._folder = lru_cache(FOLDERS_KEPT)(self._find)

    def find(self, path: Any, dir_fd: int | None = None, follow: bool = True) -> ResolvedPath:
        """Raises FileNotFoundError if the script has removed a folder on the way."""
        self._journal.catch_up()
        if self._version != self._journal.version:
            self._version = self._journal.version
            self._folder.cache_clear()
        if isinstance(path, int):
            return ResolvedPath(actual := _path_of(path), actual, True)
        if isinstance(path, TranslatedPath):
            return ResolvedPath(path, path, True)
        text = os.fsdecode(path)
        if not os.path.isabs(text):
            start = real.getcwd() if dir_fd is None else _path_of(dir_fd)
            text = os.path.join(self.as_seen(start), text)
        return self._find(text.rstrip(os.sep) or text, follow)

    def as_seen(self, actual: str) -> str:
        """The script's path for a real one."""
        if not self._journal.shown_at:
            return actual
        folder, name = os.path.split(self._journal.shown_at.get(actual, actual))
        return os.path.join(self.as_seen(folder), name) if name else folder

    def names(self, folder: str) -> dict[str, str]:
        """What the script sees in a real folder, and where each really is."""
        names = {name: os.path.join(folder, name) for name in real.listdir(folder)}
        for name, actual in list(self._journal.redirects.get(folder, {}).items()):
            names.pop(name, None)
            names.update({name: actual} if actual and real.exists(actual) else {})
        return names

    def _find(self, path: str, follow: bool = True, links: int = 0) -> ResolvedPath:
        parent, name = os.path.split(path)
        if parent == path or self._journal.is_exempt(path):
            return ResolvedPath(path, path, True)
        if links > MAX_LINKS:
            raise real.error(path, errno.ELOOP)
        above = self._folder(parent, True, links)
        if name in ("", os.curdir):
            return above
        if above.actual is None:
            raise real.error(path)
        slot = os.path.join(above.actual, name)
        actual = self._journal.redirects.get(above.actual, {}).get(name, slot)
        is_direct = above.is_direct and actual == slot
        if name == os.pardir and real.is_folder(above.actual):
            onward = os.path.dirname(self.as_seen(above.actual))
        elif follow and actual and real.is_link(actual) and not self._journal.is_exempt(actual):
            onward = os.path.join(self.as_seen(above.actual), real.readlink(actual))
        else:
            return ResolvedPath(slot, actual, is_direct)
        place = self._find(onward, True, links + (name != os.pardir))
        return place._replace(is_direct=is_direct and place.is_direct)


def _path_of(descriptor: int) -> str:
    if sys.platform == "darwin":
        import fcntl

        return os.fsdecode(fcntl.fcntl(descriptor, fcntl.F_GETPATH, bytes(1024)).rstrip(b"\0"))
    return real.readlink(f"/proc/self/fd/{descriptor}")
