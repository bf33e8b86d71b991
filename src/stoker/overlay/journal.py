"""What the script has done to files so far. All its processes append to one file, and replay it."""

import json
import os
import threading

from stoker.overlay import real

#: What lies here is not a stored file.
_SYSTEM = ("/proc/", "/sys/", "/dev/fd/")
#: Compiled code, which is checked against its source before each use.
_COMPILED = (".pyc", ".nbi", ".nbc", ".kernel")


class Journal:
    """Paths are real ones, with no link in them."""

    def __init__(self, folder: str) -> None:
        self.folder, self._path = folder, os.path.join(folder, "journal")
        #: By folder and name: where the script's file of that name really is. None if removed.
        self.redirects: dict[str, dict[str, str | None]] = {}
        #: The reverse of `redirects`.
        self.shown_at: dict[str, str] = {}
        #: What the script has added, and whether it did so in its set-up.
        self.added: dict[str, bool] = {}
        self.exempt: tuple[str, ...] = _SYSTEM
        #: The bytes replayed so far.
        self.version = 0
        self._in_set_up = True
        self._new_lock()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._new_lock)

    @classmethod
    def create(cls, folder: str) -> "Journal":
        journal = cls(folder)
        real.open(journal._path, "x").close()
        return journal

    def _new_lock(self) -> None:
        self._lock = threading.RLock()

    def is_exempt(self, path: str) -> bool:
        return (path + os.sep).startswith(self.exempt)

    def is_old(self, path: str) -> bool:
        if self.is_exempt(path) or path.endswith(_COMPILED):
            return False
        while path not in self.added and path != self.folder:
            path, name = os.path.split(path)
            if not name:
                return True
        return False

    def record(self, *entry: str | None) -> None:
        with real.open(self._path, "ab", buffering=0) as file:
            file.write(json.dumps(entry).encode() + b"\n")
        self.catch_up()

    def catch_up(self) -> None:
        try:
            if real.stat(self._path).st_size == self.version:
                return
        except FileNotFoundError:  # This process has outlived stoker. It can still read.
            return
        with self._lock, real.open(self._path, "rb") as file:
            file.seek(self.version)
            for line in file:
                if not line.endswith(b"\n"):
                    break
                self._replay(*json.loads(line))
                self.version = file.tell()

    def _replay(self, kind: str, path: str = "", other: str | None = None) -> None:
        if kind == "add":
            self.added[path] = self._in_set_up
        elif kind == "remove":
            self.added.pop(path, None)
        elif kind == "redirect":
            self._redirect(path, other)
        elif kind == "move folder" and other:
            self._move_folder(path + os.sep, other + os.sep)
        elif kind == "exempt":
            self.exempt += (path + os.sep,)
        elif kind == "set up":
            self._in_set_up = False

    def _redirect(self, slot: str, actual: str | None) -> None:
        folder, name = os.path.split(slot)
        names = self.redirects.setdefault(folder, {})
        if (before := names.pop(name, None)) and self.shown_at.get(before) == slot:
            del self.shown_at[before]
        if actual != slot:
            names[name] = actual
            self.shown_at.update({actual: slot} if actual else {})

    def _move_folder(self, source: str, target: str) -> None:
        def moved(path: str) -> str:
            is_inside = (path + os.sep).startswith(source)
            return (target + path[len(source) :]).rstrip(os.sep) if is_inside else path

        self.added = {moved(path): early for path, early in self.added.items()}
        self.shown_at = {moved(actual): moved(slot) for actual, slot in self.shown_at.items()}
        self.redirects = {
            moved(folder): {name: actual and moved(actual) for name, actual in names.items()}
            for folder, names in self.redirects.items()
        }
