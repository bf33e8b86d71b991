"""Reads a table of paths and labels into rows of text, as people and spreadsheets save it."""

import csv
import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from stoker.errors import StokerError
from stoker.integrity.files.labels import records, spaced

MAX_BYTES = 2 << 30
SEPARATORS = ",;\t|"
_JSON_START = re.compile(r"[\s\[]*\{")

#: Its line number, and its cells.
Row = tuple[int, list[str]]


def read_rows(path: Path) -> list[Row]:
    """With no empty row. Named fields come as a header row."""
    if path.stat().st_size > MAX_BYTES:
        raise StokerError(f"{path} is over 2 GB, which is too large for a table of labels")
    suffix = path.suffix.lower()
    if suffix in (".xlsx", ".xls", ".ods"):
        raise StokerError(f"{path} is a workbook. Save it as CSV UTF-8.")
    if suffix in (".parquet", ".pq"):
        rows = _of_records(records.of_parquet(path))
    elif _JSON_START.match(text := _text(path)) or suffix in (".json", ".jsonl", ".ndjson"):
        rows = _of_records(records.of_json(path, text))
    else:
        rows = _delimited(path, text)
    cleaned = [(line, [cell.strip() for cell in cells]) for line, cells in rows]
    if not (filled := [(line, cells) for line, cells in cleaned if any(cells)]):
        raise StokerError(f"{path} is empty")
    return filled


def _text(path: Path) -> str:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise StokerError(f"{path} is not UTF-8 text. Save it as CSV UTF-8.")
    return text


def _of_records(found: Iterable[records.Record]) -> list[Row]:
    heads: dict[str, str] = {}
    folded = [
        (line, {heads.setdefault(key.strip().lower(), key): v for key, v in record.items()})
        for line, record in found
    ]
    names = list(heads.values())
    cells = [
        (line, ["" if r.get(name) is None else str(r[name]) for name in names])
        for line, r in folded
    ]
    return [(0, names), *cells]


def separator_in(lines: list[str]) -> tuple[str, int]:
    """The one that cuts most of the lines into the same number of cells, and how many lines."""

    def evenness(separator: str) -> tuple[int, int]:
        rows = csv.reader(lines, delimiter=separator)
        widths = Counter(len(cells) for cells in rows if len(cells) > 1)
        return max(((times, width) for width, times in widths.items()), default=(0, 0))

    separator = max(SEPARATORS, key=evenness)
    return separator, evenness(separator)[0]


def _delimited(path: Path, text: str) -> list[Row]:
    lines = text.split("\n")
    try:
        separator, times = separator_in(lines[:200])
        is_rare = times <= 2 and 2 * times < sum(map(bool, lines[:200]))
        if is_rare or spaced.is_spaced(lines[:200], SEPARATORS):
            return list(enumerate(spaced.cells_of(lines), 1))
        reader = csv.reader(
            (f"{line}\n" for line in (*lines, "")),
            delimiter=separator,
            skipinitialspace=True,
            strict=False,
        )
        rows = [(reader.line_num, cells) for cells in reader]
    except csv.Error as error:
        raise StokerError(f"{path} can't be read as a table: {error}") from None
    if rows[-1][1]:  # It took in the empty line that was added.
        line = rows[-2][0] + 1 if len(rows) > 1 else 1
        raise StokerError(f"line {line} of {path} opens a quotation mark that is never closed")
    return rows


def whole_number(text: str) -> str:
    """pandas writes 3 as `3.0` in a column that has gaps."""
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", text)
