"""All files under the checked folders: their splits, and which of them a check has looked at."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import takewhile
from pathlib import Path

from stoker.integrity.files.items import all_files, image_files, refuse_too_many
from stoker.integrity.log import listed
from stoker.splits import is_image_name, role_of
from stoker.units import count

KINDS_LISTED = 20


class Inventory:
    def __init__(self, roots: Mapping[str | None, Path]) -> None:
        """`roots` are by split. Under None, the names of the folders tell the splits."""
        self.roots = {split: os.path.normpath(root) for split, root in roots.items()}
        self._by_suffix: dict[str, dict[str, None]] = defaultdict(dict)
        #: For each folder that has files, the split that was given and the names below its root.
        self._folders: dict[str, tuple[str | None, tuple[str, ...]]] = {}
        self._splits: dict[str, str | None] = {}
        self._given: dict[str, str | None] = {}
        self._examined: set[str] = set()

    def add(
        self, path: str | Path, split: str | None = None, only_images: bool = False
    ) -> list[str]:
        """Take in a file, or all files in a folder. Returns them, spelled as they are kept."""
        path = self.spelled(path)
        if os.path.isdir(path):
            files = image_files(path) if only_images else all_files(path)
            found = list(map(os.path.normpath, files))
        else:
            found, self._given[path] = [path], split
        for file in found:
            self._by_suffix[os.path.splitext(file)[1].lower()][file] = None
        for folder in dict.fromkeys(map(os.path.dirname, found)):
            self._folders[folder] = self._place(folder)
        self._splits.clear()
        return found

    def spelled(self, path: str | Path) -> str:
        """One spelling for each path: from its root on, as the user typed that."""
        split, names = self._place(str(path))
        inside = names[:1] != (os.pardir,)
        return os.path.normpath(os.path.join(self.roots[split], *names) if inside else path)

    def _place(self, path: str) -> tuple[str | None, tuple[str, ...]]:
        ways = {s: Path(os.path.relpath(path or ".", root)).parts for s, root in self.roots.items()}
        return min(ways.items(), key=lambda way: (way[1][:1] == (os.pardir,), len(way[1])))

    def files(self, *suffixes: str) -> list[str]:
        return sorted(file for suffix in suffixes for file in self._by_suffix.get(suffix, ()))

    def images(self) -> list[str]:
        suffixes = [suffix for suffix in self._by_suffix if is_image_name(f"a{suffix}")]
        found = self.files(*suffixes)
        refuse_too_many(len(found))
        return found

    def folders_of(self, path: str) -> tuple[str, ...]:
        """The names of the folders between its root and the file."""
        folder = os.path.dirname(path)
        return (self._folders.get(folder) or self._place(folder))[1]

    def split_of(self, path: str) -> str | None:
        if not self._splits:
            self._splits = self._splits_by_folder()
        return self._given.get(path) or self._splits.get(os.path.dirname(path))

    def _splits_by_folder(self) -> dict[str, str | None]:
        roles: dict[tuple[str, ...], dict[str, str | None]] = defaultdict(dict)
        for _, names in self._folders.values():
            for depth, name in enumerate(names):
                roles[names[:depth]][name] = role_of(name)
        # A class may be called "train", or "test tube": splits come in pairs, or stand alone.
        splits = {
            parent: own
            for parent, own in roles.items()
            if len(set(own.values()) - {None}) > 1 or None not in own.values()
        }

        def first(names: tuple[str, ...]) -> str | None:
            found = (splits.get(names[:depth], {}).get(name) for depth, name in enumerate(names))
            return next(filter(None, found), None)

        return {folder: given or first(names) for folder, (given, names) in self._folders.items()}

    def examine(self, paths: Iterable[str]) -> None:
        """Note that a check looks at these, or says why not."""
        self._examined.update(paths)

    def unexamined(self) -> Iterator[str]:
        """A line for each kind of file, the most common first."""
        left = {
            suffix: rest
            for suffix, files in self._by_suffix.items()
            if (rest := [file for file in files if file not in self._examined])
        }
        suffixes = sorted(left, key=lambda suffix: (-len(left[suffix]), suffix))
        for suffix in suffixes[:KINDS_LISTED]:
            files = left[suffix]
            names = [os.path.join(*self.folders_of(f), os.path.basename(f)) for f in files[:3]]
            kind = count(len(files), f"{suffix} file".lstrip()) + " with no suffix" * (not suffix)
            yield f"{kind}{', such as' if len(files) > 3 else ':'} {listed(names)}."
        if rest := suffixes[KINDS_LISTED:]:
            yield f"Files that end in {listed(rest, len(rest))}."


def shared_start(*ways: Sequence[str]) -> int:
    """How many names they all start with."""
    return len(list(takewhile(lambda names: len(set(names)) == 1, zip(*ways, strict=False))))
