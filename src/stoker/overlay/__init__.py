"""Lets a script change files while the files that were there before stay as they are.

Note [Overlay]
A new file or folder is really made, so native code and other programs find it. Any other is old,
and is never written, renamed or removed: a write goes to a copy in a temporary folder, and a rename
or a removal is only an entry in a journal. Python's file functions follow that journal, in every
process of the script. So a kill at any moment leaves nothing to restore.
"""

import os
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from stoker.overlay import libraries, stand_ins
from stoker.overlay.cleanup import added_folders, remove_additions
from stoker.overlay.files import OverlayFiles
from stoker.overlay.journal import Journal
from stoker.script import startup_path

VARIABLE = "STOKER_OVERLAY"
FOLDERS_SHOWN = 3

_joined: Journal | None = None
_files: OverlayFiles | None = None


@contextmanager
def created() -> Iterator[str]:
    """A new overlay's folder, for child processes to `join`."""
    with tempfile.TemporaryDirectory(prefix="stoker-overlay-", ignore_cleanup_errors=True) as name:
        journal = Journal.create(os.path.realpath(name))
        try:
            yield journal.folder
        finally:
            remove_additions(journal)
        # Many scripts refuse to start if their output folder exists, or resume from it.
        if left := added_folders(journal):
            more = " and others" * (len(left) > FOLDERS_SHOWN)
            names = ", ".join(left[:FOLDERS_SHOWN])
            print(
                f"stoker: your next run will find what the set-up made: {names}{more}",
                file=sys.stderr,
            )


def join(folder: str) -> None:
    """Put this process, and each Python that it starts, under the overlay for good."""
    global _joined, _files
    if _joined is not None:  # The script runs stoker itself.
        return
    _joined = Journal(folder)
    os.environ.update({VARIABLE: folder, "PYTHONPATH": startup_path()})
    _files = OverlayFiles(_joined)
    stand_ins.install(_files)
    libraries.install(_files)


def for_reading(paths: Sequence[Any]) -> Sequence[Any]:
    """The paths to give to native code, which would otherwise read the old files."""
    return list(map(_files.for_reading, paths)) if _files and _files.is_changed() else paths


def end_set_up() -> None:
    """Files that are added from here on are kept."""
    if _joined is not None:
        _joined.record("set up")


def exempt(folder: str | os.PathLike[str]) -> None:
    """From here on, what is in `folder` is really written. It is for stoker's own output."""
    if _joined is not None:
        for spelling in {os.path.abspath(folder), os.path.realpath(folder)}:
            _joined.record("exempt", spelling)
