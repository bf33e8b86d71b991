"""Caches each file's summary, so that a second scan decodes only the files that changed."""

import hashlib
import os
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import PIL
import platformdirs

from stoker import __version__, overlay
from stoker.cache.keys import key_of_file
from stoker.integrity.files.decoding import ImageSummary

COMMIT_EVERY = 5000
_COLUMNS = ", ".join(ImageSummary._fields)
_CREATE = f"CREATE TABLE IF NOT EXISTS looks (path PRIMARY KEY, stamp, {_COLUMNS})"
_FIND = f"SELECT {_COLUMNS} FROM looks WHERE path = ? AND stamp = ?"
_KEEP = f"REPLACE INTO looks VALUES (?, ?{', ?' * len(ImageSummary._fields)})"


class ScanCache:
    """It is only a cache: if it can't be read or written, files are decoded again."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database, self._unsaved, self._is_new = database, 0, True
        with suppress(sqlite3.Error):
            self._is_new = not database.execute("SELECT 1 FROM looks LIMIT 1").fetchone()

    def find(self, path: str) -> tuple[bytes | None, ImageSummary | None]:
        """The file's stamp, to give to `keep`, and its summary if that is known."""
        with suppress(OSError, ValueError, sqlite3.Error):
            stamp = key_of_file(os.stat(path))
            if self._is_new:
                return stamp, None
            row = self._database.execute(_FIND, (_key(path), stamp)).fetchone()
            return stamp, row and ImageSummary(*row)
        return None, None

    def keep(self, path: str, stamp: bytes | None, summary: ImageSummary) -> None:
        if stamp is not None and summary.damage is None:
            with suppress(sqlite3.Error):
                self._database.execute(_KEEP, (_key(path), stamp, *summary))
                self._unsaved += 1
                if self._unsaved % COMMIT_EVERY == 0:
                    self._database.commit()


def _key(path: str) -> bytes:
    return os.fsencode(os.path.abspath(path))


@contextmanager
def scan_cache_for(paths: Sequence[str]) -> Iterator[ScanCache]:
    """One file in the user's cache folder for each tree of images."""
    root = os.path.commonpath([os.path.abspath(pick(paths, default="")) for pick in (min, max)])
    identity = f"{root} {__version__} {PIL.__version__} {_COLUMNS}"
    name = hashlib.sha256(os.fsencode(identity)).hexdigest()[:24]
    folder = Path(os.environ.get("STOKER_CACHE") or platformdirs.user_cache_dir("stoker"), "scans")
    overlay.exempt(folder)
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        database = sqlite3.connect(folder / f"{name}.sqlite" if paths else ":memory:", timeout=0)
    except (OSError, sqlite3.Error):
        database = sqlite3.connect(":memory:")
    with closing(database):
        with suppress(sqlite3.Error):
            database.execute(_CREATE)
        try:
            yield ScanCache(database)
        finally:
            with suppress(sqlite3.Error):
                database.commit()
