"""Removes what a set-up added, where it would be half of a job.

A set-up that sorts images into new folders has left those folders empty, as the moves were not
real. The next run would see them and skip that work. One that only downloads is complete.
"""

import os
import sys
import tempfile
from contextlib import suppress

from stoker.overlay import real
from stoker.overlay.journal import Journal

_CACHE_VARIABLES = ("XDG_CACHE_HOME", "HF_HOME", "HF_HUB_CACHE", "HF_DATASETS_CACHE", "TORCH_HOME")


def remove_additions(journal: Journal) -> None:
    """A folder that has anyone else's files stays."""
    journal.catch_up()
    redirects = {
        os.path.join(folder, name): actual
        for folder, names in journal.redirects.items()
        for name, actual in names.items()
    }
    caches = _caches()
    is_partial = any(
        journal.is_old(slot) and not slot.startswith(caches) and not _are_empty(slot, actual)
        for slot, actual in redirects.items()
    )
    for path, in_set_up in sorted(journal.added.items(), reverse=True):
        unwanted = path in redirects or (is_partial and in_set_up and not path.startswith(caches))
        folder = os.path.dirname(path)  # It may have become a link, to old files.
        if unwanted and not journal.is_exempt(path) and os.path.realpath(folder) == folder:
            with suppress(OSError):
                (real.rmdir if real.is_folder(path) else real.unlink)(path)


def added_folders(journal: Journal) -> list[str]:
    """The outermost ones that the set-up has left, but for caches and temporary folders."""
    caches, temporary = _caches(), os.path.realpath(tempfile.gettempdir())
    return [
        path
        for path, in_set_up in journal.added.items()
        if in_set_up and real.is_folder(path) and not (path + os.sep).startswith(caches)
        if (folder := os.path.dirname(path)) not in journal.added and folder != temporary
        if not journal.is_exempt(path) and not os.path.basename(path).startswith((".", "__"))
    ]


def _caches() -> tuple[str, ...]:
    """Libraries' downloads and Python's bytecode, which don't depend on the rest of the set-up."""
    folders = [os.path.expanduser("~/.cache"), sys.pycache_prefix]
    folders += map(os.environ.get, _CACHE_VARIABLES)
    return tuple(os.path.realpath(folder) + os.sep for folder in folders if folder)


def _are_empty(*paths: str | None) -> bool:
    """As a lock file is, before and after."""
    return all(path and real.is_file(path) and not real.stat(path).st_size for path in paths)
