"""Finds the file that a cell of a table names."""

import os
import unicodedata
from collections import defaultdict
from itertools import takewhile
from operator import eq
from pathlib import Path

from stoker.integrity.files.items import image_files, refuse_too_many
from stoker.integrity.files.labels.table import whole_number
from stoker.splits import is_image_name, role_of


def _folded(text: str) -> str:
    return unicodedata.normalize("NFC", text).replace("\\", "/").casefold()


class FileFinder:
    """Finds a file by its path, by the end of its path, or without its suffix, in any case."""

    def __init__(self, root: Path, table: Path) -> None:
        self.root, self._bases = root, (root, table.parent)
        self.paths = list(image_files(root))
        refuse_too_many(len(self.paths))
        self._root = _folded(os.path.abspath(root)).split("/")
        #: For each folder that has images, the names on the way to it.
        self._ways = {
            folder: _folded(os.path.abspath(folder)).split("/")
            for folder in set(map(os.path.dirname, self.paths))
        }
        self._inner = {name for way in self._ways.values() for name in way[len(self._root) :]}
        self._by_name: dict[str, list[str]] = defaultdict(list)
        for path in self.paths:
            name = _folded(os.path.basename(path))
            for spelling in (name, os.path.splitext(name)[0]):
                self._by_name[spelling].append(path)

    def find(self, text: str) -> list[str]:
        """More than one if it is ambiguous."""
        *folders, name = _folded(text).split("/")
        found = self._by_name.get(name) or self._by_name.get(whole_number(name), [])
        folders = [folder for folder in folders if folder not in ("", ".")]
        if found and folders:
            common = {p: self._fit(folders, self._ways[os.path.dirname(p)]) for p in found}
            best = max(common.values())
            is_elsewhere = not best and os.path.dirname(found[0]) != str(self._bases[0])
            found = [] if is_elsewhere or best < 0 else [p for p in found if common[p] == best]
        if len(found) > 1:
            exact = {os.path.normpath(base / text.replace("\\", "/")) for base in self._bases}
            found = [path for path in found if os.path.normpath(path) in exact] or found
        if not found and is_image_name(text):
            return [str(base / text) for base in self._bases if os.path.isfile(base / text)][:1]
        return found

    def _fit(self, named: list[str], way: list[str]) -> int:
        """How many last folders they share, or -1 if a namesake in another folder is meant."""
        shared = len(list(takewhile(bool, map(eq, named[::-1], way[::-1]))))
        if shared == min(len(named), len(way)):
            return shared
        meant, own = named[-1 - shared], way[-1 - shared]
        is_sibling = shared < len(way) - len(self._root) and meant in self._inner
        is_other_split = len({role_of(meant), role_of(own)} - {None}) == 2
        return -1 if is_sibling or is_other_split else shared
