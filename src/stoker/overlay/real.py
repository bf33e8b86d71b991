"""The file functions as they were before the overlay stood in for them."""

import errno
import stat as modes
from io import open as open
from os import getcwd as getcwd
from os import listdir as listdir
from os import lstat as lstat
from os import mkdir as mkdir
from os import readlink as readlink
from os import rmdir as rmdir
from os import scandir as scandir
from os import stat as stat
from os import strerror
from os import unlink as unlink
from os import utime as utime


def exists(path: str | None) -> bool:
    """A broken link exists too."""
    return _mode(path) != 0


def is_folder(path: str | None) -> bool:
    return modes.S_ISDIR(_mode(path))


def is_file(path: str | None) -> bool:
    return modes.S_ISREG(_mode(path))


def is_link(path: str | None) -> bool:
    return modes.S_ISLNK(_mode(path))


def _mode(path: str | None) -> int:
    try:
        return 0 if path is None else lstat(path).st_mode
    except OSError:
        return 0


def error(path: str, number: int = errno.ENOENT) -> OSError:
    """Of the subclass that the system would raise."""
    return OSError(number, strerror(number), path)
