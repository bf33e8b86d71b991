"""Joins a table of labels to the images in a folder."""

import os
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from stoker.errors import StokerError
from stoker.findings import Finding
from stoker.integrity.files.items import Collection, ImageItem, splits_in
from stoker.integrity.files.labels.columns import TableColumns, cell, meaning
from stoker.integrity.files.labels.finder import FileFinder
from stoker.integrity.files.labels.label_columns import label_reader
from stoker.integrity.files.labels.table import read_rows
from stoker.splits import is_image_name, role_of
from stoker.units import count

#: How R, pandas, spreadsheets and databases write a missing value. `None` is too often a class.
MISSING = ("NA", "<NA>", "N/A", "#N/A", "NaN", "null", "\\N")


@dataclass(frozen=True)
class LabelOptions:
    """The user's answers, where a table can be read in two ways. See `stoker.check`."""

    label_column: str | None = None
    path_column: str | None = None
    missing_labels: Sequence[str] | None = None
    multi_label: bool = False


def from_table(table: Path, root: Path, options: LabelOptions) -> Collection:
    rows, files = read_rows(table), FileFinder(root, table)
    columns = TableColumns(table, rows, files, options.path_column)
    read = label_reader(columns, options.label_column)
    words = MISSING if options.missing_labels is None else options.missing_labels
    missing = {"", *map(meaning, words)}
    merges = options.multi_label or bool(columns.geometry)
    spellings: dict[str, str] = {}
    labels: dict[tuple[str, str, int], set[str]] = {}
    for line, path, split, cells in _rows(columns, files, missing):
        own = read(cells) if read else []
        if path is not None or any(own):
            path = path or str(root / cell(cells, columns.path))
            known = labels.setdefault((path, split, 0 if merges else line), set())
            known.update(spellings.setdefault(meaning(label), label) for label in own)
    collection = Collection(labels_are_listed=True)
    for (path, split, _), known in labels.items():
        classes = sorted((label for label in known if meaning(label) not in missing), key=meaning)
        collection.items.append(ImageItem(path, split, label := ", ".join(classes) or None))
        if label and len(classes) > 1:
            collection.classes_in[label] = classes
    unsure = [spellings[word] for word in sorted(missing - {""}) if word in spellings]
    if read:
        _note_blanks(collection, table, unsure if options.missing_labels is None else [])
    listed = {item.name for item in collection.items}
    _note(collection, table, [path for path in files.paths if path not in listed], "no row")
    _note_repeats(collection, table)
    return collection


def _rows(
    columns: TableColumns, files: FileFinder, missing: set[str]
) -> Iterator[tuple[int, str | None, str, list[str]]]:
    """Each one's number, file, split and cells. With no file, it may be only a remark."""
    folders = {s: os.path.join(os.path.abspath(f), "") for s, f in splits_in(files.root).items()}
    spellings: dict[str, str] = {}
    for number, (line, cells) in enumerate(columns.rows):
        found = files.find(text := cell(cells, columns.path))
        if not text or (not found and text == cell(columns.header, columns.path)):
            continue  # A remark, or a repeated header.
        if len(found) > 1:
            raise StokerError(
                f"line {line} of {columns.table} names {text}, which could be {found[0]} or "
                f"{found[1]}. Put the folder in the path, or check one folder at a time."
            )
        path, named = found[0] if found else str(files.root / text), cell(cells, columns.split)
        named = "" if meaning(named) in missing else named
        split = (
            role_of(unicodedata.normalize("NFKC", named))
            or spellings.setdefault(meaning(named), named)
            or next((s for s, f in folders.items() if os.path.abspath(path).startswith(f)), "all")
        )
        yield number, path if found or is_image_name(text) else None, split, cells


def _note_blanks(collection: Collection, table: Path, unsure: list[str]) -> None:
    blank = [item.name for item in collection.items if item.label is None]
    words = " or ".join(unsure)
    what = f"an empty label, or with {words}" if unsure else "an empty label"
    _note(
        collection,
        table,
        blank,
        what,
        f' If {words} is a class, give --missing-labels "".' * bool(unsure),
    )


def _note(
    collection: Collection, table: Path, names: Sequence[str | int], what: str, more: str = ""
) -> None:
    if names:
        proof, fix = (
            f"Found {count(len(names), 'image')} with {what}.",
            "Label them, or remove them.",
        )
        samples = [[name] for name in names]
        collection.findings.append(
            Finding("missed-samples", "warning", str(table), proof, fix + more, None, samples)
        )


def _note_repeats(collection: Collection, table: Path) -> None:
    first: dict[tuple[str | int, str], str] = {}
    names = {
        item.name
        for item in collection.items
        if item.label and first.setdefault((item.name, item.split), item.label) != item.label
    }
    if names:
        proof = f"Found {count(len(names), 'image')} on several rows, with different labels."
        fix = "If an image may have several classes, give --multi-label."
        collection.findings.append(Finding("label-conflict", "note", str(table), proof, fix))
