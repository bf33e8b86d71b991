"""What reading, writing, renaming and removing do under the overlay. See Note [Overlay]."""

import errno
import os
import shutil
import uuid
from collections.abc import Callable
from typing import Any

from stoker.overlay import real
from stoker.overlay.journal import Journal
from stoker.overlay.paths import PathResolver, ResolvedPath, TranslatedPath


class OverlayFiles:
    """The `for_` methods return the path to give to the system in place of `path`."""

    def __init__(self, journal: Journal) -> None:
        self.journal, self.paths = journal, PathResolver(journal)

    def is_changed(self) -> bool:
        """Until it is, every read goes straight through."""
        self.journal.catch_up()
        return bool(self.journal.redirects)

    def for_reading(self, path: Any, dir_fd: int | None = None, follow: bool = True) -> Any:
        return _given(path, self.paths.find(path, dir_fd, follow)) if self.is_changed() else path

    def for_creating(self, path: Any, dir_fd: int | None = None) -> Any:
        """For a call that fails if the path exists."""
        return self._created(path, self.paths.find(path, dir_fd, follow=False))

    def for_writing(self, path: Any, dir_fd: int | None = None, truncates: bool = True) -> Any:
        place = self.paths.find(path, dir_fd)
        if not self.is_protected(place) or not real.is_file(place.actual):
            return self._created(path, place)
        assert place.actual is not None
        copy = self._spare_path(place.slot)
        with real.open(copy, "wb") as new, real.open(place.actual, "rb") as old:
            if not truncates:
                shutil.copyfileobj(old, new)
        status = real.stat(place.actual)
        real.utime(copy, ns=(status.st_atime_ns, status.st_mtime_ns))
        self.journal.record("redirect", place.slot, copy)
        return TranslatedPath(copy)

    def for_updating(self, path: Any, dir_fd: int | None = None) -> Any:
        """For a call that fails unless the path exists."""
        if not real.exists((place := self.paths.find(path, dir_fd)).actual):
            return _given(path, place)
        return self.for_writing(path, dir_fd, truncates=False)

    def is_protected(self, place: ResolvedPath) -> bool:
        """Whether it is old, or may be an old file under a new name."""
        if place.actual is None or not real.exists(place.actual):
            return False
        is_linked = real.is_file(place.actual) and real.lstat(place.actual).st_nlink > 1
        return self.journal.is_old(place.actual) or (
            is_linked and not self.journal.is_exempt(place.actual)
        )

    def restore_folder(self, path: Any, dir_fd: int | None) -> bool:
        """Show a removed folder again, empty. Unlike a spare one, native code finds it."""
        slot, actual, _ = self.paths.find(path, dir_fd, follow=False)
        is_free = actual is None and real.is_folder(slot) and slot not in self.journal.shown_at
        if is_free := is_free and not self.paths.names(slot):
            self.journal.record("redirect", slot, slot)
        return is_free

    def remove(self, path: Any, dir_fd: int | None, is_folder: bool) -> None:
        place = self.paths.find(path, dir_fd, follow=False)
        actual = self._removable(path, place, is_folder)
        if self._is_own(place) and not (is_folder and real.listdir(actual)):
            (real.rmdir if is_folder else real.unlink)(actual)
            if actual in self.journal.added:
                self.journal.record("remove", actual)
        else:
            self.journal.record("redirect", place.slot, None)

    def rename(
        self, source: ResolvedPath, target: ResolvedPath, really: Callable[[str, str], None]
    ) -> None:
        if source.actual is None or not real.exists(source.actual):
            raise real.error(source.slot)
        if source.slot == target.slot:
            return
        is_folder, folder = real.is_folder(source.actual), os.path.dirname(target.slot)
        if not real.is_folder(folder):
            raise real.error(target.slot)
        if (self.paths.as_seen(folder) + os.sep).startswith(
            self.paths.as_seen(source.actual) + os.sep
        ):
            raise real.error(target.slot, errno.EINVAL)
        if real.exists(target.actual):
            self._removable(target.slot, target, is_folder)
        if self._is_own(source) and (self._is_own(target) or not real.exists(target.slot)):
            really(source.slot, target.slot)
            if is_folder:
                self.journal.record("move folder", source.slot, target.slot)
            self.journal.record("remove", source.slot)
            self._add(target)
        else:
            self.journal.record("redirect", target.slot, source.actual)
            self.journal.record("redirect", source.slot, None)

    def _removable(self, path: Any, place: ResolvedPath, is_folder: bool) -> str:
        """Its real path. Raises what the system would."""
        if place.actual is None or not real.exists(place.actual):
            raise real.error(path)
        if real.is_folder(place.actual) != is_folder:
            raise real.error(path, errno.ENOTDIR if is_folder else errno.EISDIR)
        if is_folder and self.paths.names(place.actual):
            raise real.error(path, errno.ENOTEMPTY)
        return place.actual

    def _is_own(self, place: ResolvedPath) -> bool:
        return place.actual == place.slot and not self.journal.is_old(place.slot)

    def _created(self, path: Any, place: ResolvedPath) -> Any:
        if real.exists(place.actual):
            return _given(path, place)
        if real.exists(place.slot):  # What is there was removed or renamed, as the script sees it.
            self.journal.record("redirect", place.slot, spare := self._spare_path(place.slot))
            return TranslatedPath(spare)
        if not real.is_folder(os.path.dirname(place.slot)):  # The system will refuse.
            return _given(path, place)
        self._add(place)
        return path if place.is_direct else TranslatedPath(place.slot)

    def _add(self, place: ResolvedPath) -> None:
        if place.actual != place.slot:
            self.journal.record("redirect", place.slot, place.slot)
        if not self.journal.is_exempt(place.slot):
            self.journal.record("add", place.slot)

    def _spare_path(self, slot: str) -> str:
        """With the same name, from which libraries tell the format."""
        real.mkdir(folder := os.path.join(self.journal.folder, uuid.uuid4().hex))
        return os.path.join(folder, os.path.basename(slot))


def _given(path: Any, place: ResolvedPath) -> Any:
    if place.actual is None:
        raise real.error(os.fspath(path))
    return path if place.is_direct else TranslatedPath(place.actual)
