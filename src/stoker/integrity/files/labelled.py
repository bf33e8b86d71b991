"""Joins a table of labels to the images in a folder."""

import os
import re
import unicodedata
from collections import defaultdict
from itertools import takewhile
from operator import eq
from pathlib import Path

from stoker.errors import StokerError
from stoker.findings import Finding
from stoker.integrity.files.items import (
    Collection,
    Item,
    image_files,
    refuse_too_many,
    splits_in,
)
from stoker.integrity.files.table import Row, read_rows
from stoker.splits import is_image_name, role_of
from stoker.units import count

_LABEL_HEADS = re.compile(
    r"(labels?|class(es)?|category|target|y|species|breed|diagnosis)(name|id)?"
)
_SPLIT_HEADS = re.compile(r"(data)?(split|subset|set|partition)")
_NO_LABEL = ("", "nan", "n/a", "#n/a", "null")
SAMPLED_ROWS = 500


def _folded(text: str) -> str:
    return unicodedata.normalize("NFC", text).replace("\\", "/").casefold()


def _meaning(word: str) -> str:
    """The same for each spelling of a label or a split. "A" and "a" are classes of their own."""
    word = " ".join(unicodedata.normalize("NFKC", word).split())
    return word.casefold() if len(word) > 1 else word


class _Files:
    """Finds a file by its path, by the end of its path, or without its suffix, in any case."""

    def __init__(self, root: Path, table: Path) -> None:
        self._bases = (root, table.parent)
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
        found = self._by_name.get(name, [])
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


def from_table(table: Path, root: Path, label_column: str | None) -> Collection:
    rows, files = read_rows(table), _Files(root, table)
    at_path = _path_column(rows, files, table, root)
    header, rows = _header_and_body(rows, at_path, files)
    _refuse_spills(table, header, rows, at_path, files)
    heads = [re.sub(r"[\W_]", "", _meaning(head).lower()) for head in header]
    at_split = next((n for n, head in enumerate(heads) if _SPLIT_HEADS.fullmatch(head)), None)
    at_label = _label_column(table, header, heads, rows, (at_path, at_split), label_column)
    folders = {s: os.path.join(os.path.abspath(f), "") for s, f in splits_in(root).items()}
    collection = Collection(labels_are_listed=True)
    spellings: dict[str, str] = {}
    split_spellings: dict[str, str] = {}
    for line, cells in rows:
        text, label = (
            _cell(cells, at_path),
            re.sub(r"^(-?\d+)[.,]0+$", r"\1", _cell(cells, at_label)),
        )
        found = files.find(text)
        if text in header[at_path : at_path + 1] or not (
            found or (text and label) or is_image_name(text)
        ):
            continue  # A repeated header, or a remark.
        if len(found) > 1:
            raise StokerError(
                f"line {line} of {table} names {text}, which could be {found[0]} or {found[1]}. "
                "Put the folder in the path, or check one folder at a time."
            )
        path, named = found[0] if found else str(root / text), _cell(cells, at_split)
        split = (
            role_of(unicodedata.normalize("NFKC", named))
            or split_spellings.setdefault(_meaning(named), named)
            or next((s for s, f in folders.items() if os.path.abspath(path).startswith(f)), "all")
        )
        known = None if label.lower() in _NO_LABEL else spellings.setdefault(_meaning(label), label)
        collection.items.append(Item(path, split, known))
    _note_gaps(collection, files.paths, table)
    return collection


def _cell(cells: list[str], column: int | None) -> str:
    return cells[column] if column is not None and column < len(cells) else ""


def _path_column(rows: list[Row], files: _Files, table: Path, root: Path) -> int:
    some = [cells for _, cells in rows[:: 1 + len(rows) // SAMPLED_ROWS]]

    def named(column: int) -> tuple[int, int]:
        texts = {_cell(cells, column) for cells in some}
        return sum(bool(files.find(text)) for text in texts), sum(map(is_image_name, texts))

    best = max(range(max(map(len, some), default=0)), key=named, default=None)
    if best is None or not named(best)[0]:
        raise StokerError(f"no column of {table} names an image in {root}")
    return best


def _header_and_body(rows: list[Row], at_path: int, files: _Files) -> tuple[list[str], list[Row]]:
    """The header is the last full row above the first that names an image. Titles are not full."""
    texts = (_cell(cells, at_path) for _, cells in rows)
    first = next(n for n, text in enumerate(texts) if is_image_name(text) or files.find(text))
    above = [n for n in range(first) if sum(map(bool, rows[n][1])) > 1]
    # With bare identifiers, a row whose file is missing looks much like a header.
    worded = [n for n in above if not re.search(r"\d\d", _cell(rows[n][1], at_path))] or above
    return (rows[worded[-1]][1], rows[worded[-1] + 1 :]) if worded else ([], rows[first:])


def _refuse_spills(
    table: Path, header: list[str], rows: list[Row], at_path: int, files: _Files
) -> None:
    """A separator in an unquoted cell would cut a label short, and move the cells after it."""
    for line, cells in rows if header else ():
        if any(cells[len(header) :]) and any(map(files.find, cells[at_path:])):
            raise StokerError(
                f"line {line} of {table} has {len(cells)} cells, and the header has {len(header)}. "
                "Name each column, and put quotation marks around cells that hold the separator."
            )


def _label_column(
    table: Path,
    header: list[str],
    heads: list[str],
    rows: list[Row],
    taken: tuple[int | None, ...],
    asked: str | None,
) -> int:
    width = max(len(cells) for _, cells in rows)
    filled = [
        n for n in range(width) if n not in taken and any(_cell(cells, n) for _, cells in rows)
    ]
    names = {n: _cell(header, n) or str(n + 1) for n in filled}
    headed = [n for n, head in enumerate(heads) if _LABEL_HEADS.fullmatch(head) and n not in taken]
    if asked is None and headed and not set(headed) & set(filled):
        raise StokerError(f"the column {header[headed[0]]} of {table} is empty")
    if not filled:
        raise StokerError(f"{table} has no column of labels")
    if asked is not None:
        fitting = [n for n in filled if asked.lower() in (names[n].lower(), str(n + 1))]
    else:
        fitting = [n for n in filled if n in headed] or filled
        # A label's name and its number say the same.
        columns = [[_meaning(_cell(cells, n)) for _, cells in rows] for n in fitting]
        if len({len(set(zip(*columns, strict=True))), *(len(set(c)) for c in columns)}) == 1:
            fitting = fitting[:1]
    if len(fitting) != 1:
        raise StokerError(
            f"it is not clear which column of {table} has the labels. "
            f"Give --label-column one of: {', '.join(names.values())}"
        )
    return fitting[0]


def _note_gaps(collection: Collection, paths: list[str], table: Path) -> None:
    listed = {item.name for item in collection.items}
    blank = [item.name for item in collection.items if item.label is None]
    unlisted = [path for path in paths if path not in listed]
    for names, what in ((blank, "an empty label"), (unlisted, "no row")):
        if names:
            proof, fix = (
                f"Found {count(len(names), 'image')} with {what}.",
                "Label them, or remove them.",
            )
            samples: list[list[str | int]] = [[name] for name in names]
            collection.findings.append(
                Finding("missed-samples", "warning", str(table), proof, fix, None, samples)
            )
