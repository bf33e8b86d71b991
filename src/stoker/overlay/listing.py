"""`os.listdir` and `os.scandir`, for folders in which the script has changed something."""

import os
from collections.abc import Iterator
from typing import Any, Self

from stoker.overlay import real
from stoker.overlay.files import OverlayFiles
from stoker.overlay.replacing import Function


def listdir(files: OverlayFiles, original: Function, path: Any = None) -> list[Any]:
    names = _names(files, path)
    return original(path) if names is None else names


def scandir(files: OverlayFiles, original: Function, path: Any = None) -> Any:
    names = _names(files, path)
    return (
        original(path)
        if names is None
        else _ScandirIterator([_DirEntry(path, name) for name in names])
    )


def _names(files: OverlayFiles, path: Any) -> list[Any] | None:
    """None if the system's own answer is right."""
    if not files.is_changed() or path == "":
        return None
    _, actual, is_direct = files.paths.find(os.curdir if path is None else path)
    if actual is None:
        raise real.error(path)
    if is_direct and not files.journal.redirects.get(actual):
        return None
    names = files.paths.names(actual)
    return list(map(os.fsencode, names)) if isinstance(path, bytes) else list(names)


class _DirEntry:
    """As `os.DirEntry`, which can't be made from Python."""

    def __init__(self, folder: Any, name: Any) -> None:
        self.name, self._dir_fd = name, folder if isinstance(folder, int) else None
        self.path = name if self._dir_fd is not None else os.path.join(folder or os.curdir, name)

    def __fspath__(self) -> Any:
        return self.path

    def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:
        return os.stat(self.path, dir_fd=self._dir_fd, follow_symlinks=follow_symlinks)

    def inode(self) -> int:
        return self.stat(follow_symlinks=False).st_ino

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        return real.modes.S_ISDIR(self._mode(follow_symlinks))

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        return real.modes.S_ISREG(self._mode(follow_symlinks))

    def is_symlink(self) -> bool:
        return real.modes.S_ISLNK(self._mode(False))

    def is_junction(self) -> bool:
        return False

    def _mode(self, follow: bool) -> int:
        try:
            return self.stat(follow_symlinks=follow).st_mode
        except FileNotFoundError:
            return 0


class _ScandirIterator(Iterator[_DirEntry]):
    def __init__(self, entries: list[_DirEntry]) -> None:
        self._entries = iter(entries)

    def __next__(self) -> _DirEntry:
        return next(self._entries)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._entries = iter(())
