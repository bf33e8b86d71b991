"""Reads JSON Lines, JSON and CSV a batch at a time."""

import csv
import gzip
import json
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, islice
from typing import IO, Any

from stoker.errors import StokerError
from stoker.integrity.files.labels.records import of_json
from stoker.integrity.files.labels.spaced import NUMBER
from stoker.integrity.files.labels.table import separator_in
from stoker.integrity.tables.parts import BATCH_ROWS, Batch
from stoker.integrity.tables.roles import is_known_name

JSON_SUFFIXES, CSV_SUFFIXES = (".jsonl", ".ndjson", ".json"), (".csv", ".tsv")
HEAD_LINES, HEAD_CHARACTERS, MAX_FIELDS = 200, 1000, 5000
#: Of a batch. Parsed and cut into words, it takes some twenty times as much.
TEXT_BYTES = 2**22
#: A JSON array is read at once, which takes about five times its size.
MAX_ARRAY_BYTES = 2**30
#: A first row with a cell of more words than this is no header.
HEAD_WORDS = 4
_Row = tuple[int, list[str]]


def suffix_of(path: str) -> str:
    return "." + path.lower().removesuffix(".gz").rpartition(".")[2]


@contextmanager
def _opened(path: str) -> Iterator[IO[str]]:
    opener: Any = gzip.open if path.lower().endswith(".gz") else open
    limit = csv.field_size_limit(2**31 - 1)
    try:
        with opener(path, "rt", encoding="utf-8-sig") as file:
            yield file
    except UnicodeDecodeError:
        raise StokerError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (EOFError, zlib.error, gzip.BadGzipFile, csv.Error) as error:
        raise StokerError(f"{path} is damaged or cut short: {error}") from None
    finally:
        csv.field_size_limit(limit)


def _head(file: IO[str], path: str) -> list[str]:
    lines = list(islice(file, HEAD_LINES))
    if any("\0" in line[:4] for line in lines):  # UTF-16 with no mark decodes without an error.
        raise StokerError(f"{path} is not UTF-8 text. Save it as UTF-8.")
    return lines


def starts_with_records(path: str) -> bool:
    with open(path, encoding="utf-8-sig", errors="replace") as file:
        return "".join(file.read(HEAD_CHARACTERS).split()).startswith("[{")


def json_batches(path: str) -> Iterator[Batch]:
    with _opened(path) as file:
        head = _head(file, path)
        start = "".join(head).lstrip()
        first, _, rest = start.partition("\n")
        is_one_object = suffix_of(path) == ".json" and first.startswith("{") and not rest.strip()
        if first.startswith("[") or first.rstrip() == "{" or is_one_object:
            yield from _of_document(path, "".join(head) + file.read(MAX_ARRAY_BYTES))
            return
        line, lines = 1, head
        while lines := lines + file.readlines(TEXT_BYTES):
            yield _of_records(
                (n, _parsed(text)) for n, text in enumerate(lines, line) if text.strip()
            )
            line, lines = line + len(lines), []


def _parsed(line: str) -> Any:
    try:
        return json.loads(line)
    except (ValueError, RecursionError) as error:
        return ValueError(f"the line is not valid JSON: {getattr(error, 'msg', error)}")


def _of_document(path: str, text: str) -> Iterator[Batch]:
    """An array of objects, or objects that each take several lines."""
    if len(text) >= MAX_ARRAY_BYTES:
        raise StokerError(f"{path} is one JSON document of over 1 GB. Save it as JSON Lines.")
    records = of_json(path, text)
    firsts = list(islice(records, 2))
    records = chain(firsts, records)
    if firsts[1:] and firsts[0][0] == firsts[1][0]:  # Their line would not tell them apart.
        records = ((number, row) for number, (_, row) in enumerate(records, 1))
    while some := list(islice(records, BATCH_ROWS)):
        yield _of_records(some)


def _of_records(records: Iterable[tuple[int, Any]]) -> Batch:
    places, rows, broken = [], [], []
    for line, record in records:
        if type(record) is not dict:
            is_error = isinstance(record, ValueError)
            broken.append((line, str(record) if is_error else "the line is not a JSON object"))
        else:
            places.append(line)
            rows.append(record)
    names = dict.fromkeys(chain.from_iterable(rows))
    if len(names) > MAX_FIELDS:
        raise StokerError(
            f"the rows have over {MAX_FIELDS:,} different fields, so they are no table"
        )
    return Batch(places, {name: [row.get(name) for row in rows] for name in names}, broken)


def csv_batches(path: str) -> Iterator[Batch]:
    with _opened(path) as file:
        head = _head(file, path)
        separator = _separator(path, head)
        quoting = csv.QUOTE_MINIMAL if separator != "\t" or _is_quoted(path) else csv.QUOTE_NONE
        rows = _rows(path, chain(head, file), separator, quoting)
        if not (first := list(islice(rows, HEAD_LINES))):
            return
        names, header, body = _header_and_body(first)
        rows = chain(body, rows)
        size = max(1, min(BATCH_ROWS, TEXT_BYTES * len(head) // sum(map(len, head))))
        while some := list(islice(rows, size)):
            yield _of_cells(names, [row for row in some if row[1] != header])


def _separator(path: str, head: list[str]) -> str:
    if suffix_of(path) == ".tsv" and any("\t" in line for line in head):
        return "\t"
    separator, times = separator_in(head)
    # In a table of one column, a few texts may hold any of the signs.
    whole = sum(len(cells) == 1 for cells in csv.reader(head, delimiter=separator))
    return separator if times >= whole else ","


def _is_quoted(path: str) -> bool:
    """Many TSV files, such as GLUE's, have quotation marks that are only text."""
    with _opened(path) as file:
        try:
            return all(True for _ in csv.reader(file, delimiter="\t", strict=True))
        except csv.Error:
            return False


def _rows(path: str, lines: Iterable[str], separator: str, quoting: Any) -> Iterator[_Row]:
    """Those that are not empty, each with its first line."""
    reader = csv.reader(
        chain(lines, ["\n", "\n"]), delimiter=separator, quoting=quoting, skipinitialspace=True
    )
    line, start, cells = 1, 1, []
    for cells in reader:
        start, line = line, reader.line_num + 1
        if any(cells) or len(cells) == 1:
            yield start, cells
    if cells:  # It took in the empty lines that were added.
        raise StokerError(f"line {start} of {path} opens a quotation mark that is never closed")


def _header_and_body(rows: list[_Row]) -> tuple[list[str], list[str] | None, list[_Row]]:
    """Titles above the header fill one cell. pandas leaves the head of its index empty."""
    widths = Counter(len(cells) for _, cells in rows)
    width = max(widths, key=lambda width: (widths[width], width))
    filled = (n for n, (_, cells) in enumerate(rows) if width == 1 or any(cells[1:]))
    fitting = (n for n, (_, cells) in enumerate(rows) if len(cells) >= width and any(cells[1:]))
    at = next(fitting, next(filled, 0))
    for below in rows[
        at + 1 : at + 2
    ]:  # The names of groups of columns may stand above the header.
        at += any(map(is_known_name, below[1])) and not any(map(is_known_name, rows[at][1]))
    first, rest = rows[at][1], [cells for _, cells in rows[at + 1 :] if cells != rows[at][1]]
    is_data = any(
        NUMBER.fullmatch(cell)
        or len(cell.split()) > HEAD_WORDS
        or [cell] in (c[n : n + 1] for c in rest)
        for n, cell in enumerate(first)
        if cell
    )
    if is_data and not any(map(is_known_name, first)):
        return [f"column {n + 1}" for n in range(len(first))], None, rows[at:]
    names = [name if first.index(name) == n else f"{name}.{n}" for n, name in enumerate(first)]
    return names, first, rows[at + 1 :]


def _of_cells(names: list[str], rows: list[_Row]) -> Batch:
    width, broken, kept = len(names), [], []
    for line, cells in rows:
        if len(cells) > width and any(cells[width:]):
            broken.append((line, f"the line has {len(cells)} cells, and the others have {width}"))
        elif len(cells) > 1 or width == 1 or cells[0].strip():
            kept.append(
                (line, cells if len(cells) >= width else cells + [""] * (width - len(cells)))
            )
    columns = zip(*(cells for _, cells in kept), strict=False)
    return Batch(
        [line for line, _ in kept], dict(zip(names, map(list, columns), strict=False)), broken
    )
