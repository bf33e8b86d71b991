"""Decides which columns of a table have the paths, the labels and the splits.

Where two readings are possible, it stops and names the option that settles it.
"""

import re
import unicodedata
from collections.abc import Callable
from functools import cached_property
from pathlib import Path

from stoker.errors import StokerError
from stoker.integrity.files.labels.finder import FileFinder
from stoker.integrity.files.labels.spaced import NUMBER
from stoker.integrity.files.labels.table import Row
from stoker.splits import is_image_name, role_of

SAMPLED_ROWS = 500
#: Each is for a column's head in lower case, with only its letters and digits.
LABEL = re.compile(r"(labels?|class(es)?|category|target|y|species|breed|diagnosis)(name|id)?")
_SPLIT = re.compile(r"(data)?(split|subset|set|partition)")
_PATH = re.compile(r"(?=.)(image|img|photo|picture)?(file)?(path|name|id)?")
_INDEX = re.compile(r"|unnamed\d+|index(level\d+)?|level\d+|idx|row|no")
_POSITION = re.compile(
    r"(b?box)?([xy](\d|min|max|c|cent(er|re))?|(c|min|max|cent(er|re))[xy]|left|top|right|bottom)"
)
_SIZE = re.compile(r"(b?box|image|img)?(w|h|width|height)")
_BOX = re.compile(r"(b|bounding)?box(es)?")


def meaning(word: str) -> str:
    """The same for each spelling of a label or a split. "A" and "a" are classes of their own."""
    word = " ".join(unicodedata.normalize("NFKC", word).split())
    return word.casefold() if len(word) > 1 else word


def cell(cells: list[str], column: int | None) -> str:
    return cells[column] if column is not None and column < len(cells) else ""


def _heads(header: list[str]) -> list[str]:
    return [re.sub(r"[\W_]", "", meaning(head).lower()) for head in header]


class TableColumns:
    def __init__(self, table: Path, rows: list[Row], files: FileFinder, asked: str | None) -> None:
        self.table, self.files = table, files
        some = [cells for _, cells in rows[:: 1 + len(rows) // SAMPLED_ROWS]]
        texts = [{cell(cells, n) for cells in some} for n in range(max(map(len, some)))]
        #: For each column, how many of its sampled values name a file, and how many have a suffix.
        self._found = [sum(bool(files.find(text)) for text in each) for each in texts]
        self._suffixed = [sum(map(is_image_name, each)) for each in texts]
        if not any(self._found):
            raise StokerError(f"no column of {table} names an image in {files.root}")
        likely = max(range(len(texts)), key=lambda n: (self._found[n], self._suffixed[n]))
        self.header, self.rows = self._header_and_body(rows, likely)
        self._heads = _heads(self.header)
        width = max(len(cells) for _, cells in self.rows)
        self.filled = [n for n in range(width) if any(cell(c, n) for _, c in self.rows)]
        self.path = self._path() if asked is None else self.named(asked, self.filled, "path")
        self._refuse_spills()

    def name(self, column: int) -> str:
        return cell(self.header, column) or str(column + 1)

    def values(self, column: int) -> list[str]:
        return [cell(cells, column) for _, cells in self.rows]

    def headed(self, pattern: re.Pattern[str]) -> list[int]:
        return [n for n, head in enumerate(self._heads) if pattern.fullmatch(head)]

    def named(self, asked: str, among: list[int], what: str) -> int:
        """By its head, or else by its number."""
        fitting = [n for n in among if meaning(asked).lower() == meaning(self.name(n)).lower()]
        if len(fitting := fitting or [n for n in among if asked == str(n + 1)]) != 1:
            raise self.unclear(among, what)
        return fitting[0]

    def unclear(self, among: list[int], what: str, more: str = "") -> StokerError:
        return StokerError(
            f"it is not clear which column of {self.table} has the {what}s. "
            f"Give --{what}-column one of: {', '.join(map(self.name, among))}{more}"
        )

    @cached_property
    def split(self) -> int | None:
        unnamed = [] if self.header else self.filled[1:] * (len(self.filled) > 2)
        by_values = (n for n in unnamed if n != self.path and all(map(role_of, self.values(n))))
        return next(iter(self.headed(_SPLIT)), next(by_values, None))

    @cached_property
    def row_numbers(self) -> list[int]:
        """pandas and R save their index in the first columns, with no name."""
        return [n for n in self.headed(_INDEX) if self._heads[n] or not any(self._heads[:n])]

    @cached_property
    def geometry(self) -> list[int]:
        """The columns that place a box or a point. `y` without `x` is a label."""
        positions = [n for n in self.headed(_POSITION) if n != self.path]
        if not self.header:
            numeric = [n for n in self.filled if n != self.path and self._is_measure(n)]
            return numeric if len(numeric) >= 4 else []
        return [*positions * (len(positions) > 1), *self.headed(_BOX)]

    @property
    def sizes(self) -> list[int]:
        return self.headed(_SIZE)

    def _is_measure(self, column: int) -> bool:
        values = set(self.values(column)) - {""}
        return len(values) > 2 and all(map(NUMBER.fullmatch, values))

    def _header_and_body(self, rows: list[Row], at_path: int) -> tuple[list[str], list[Row]]:
        """The header is the last full row above the first that names an image. Titles aren't."""
        if not rows[0][1][0] and len(rows) > 1 and all(cells[0] for _, cells in rows[1:]):
            is_title = not rows[0][1][-1] or is_image_name(cell(rows[0][1], at_path))
            below = rows[1][1]
            if not is_title and (below[0].isdecimal() or self.files.find(cell(below, at_path))):
                return rows[0][1], rows[1:]  # Over an index with no name, heads may be numbers.
        texts = (cell(cells, at_path) for _, cells in rows)
        first = next(n for n, t in enumerate(texts) if is_image_name(t) or self.files.find(t))
        above = [n for n in range(first) if sum(map(bool, rows[n][1])) > 1]
        # With bare identifiers, a row whose file is missing looks much like a header.
        worded = [n for n in above if not re.search(r"\d\d", cell(rows[n][1], at_path))] or above
        for known in (_PATH, LABEL):  # A row of units may follow it.
            worded = [n for n in worded if any(map(known.fullmatch, _heads(rows[n][1])))] or worded
        return (rows[worded[-1]][1], rows[worded[-1] + 1 :]) if worded else ([], rows[first:])

    def _path(self) -> int:
        """Where files are named by numbers, any column of numbers seems to name some."""
        numbers, paths = self.row_numbers, self.headed(_PATH)
        others = [*self.headed(LABEL), *self.headed(_POSITION), *self.sizes]
        most = max(self._found)
        fitting = [
            n
            for n, found in enumerate(self._found)
            if 2 * found > most or (found and (n in paths or self._suffixed[n]))
        ]
        preferences: list[Callable[[int], bool]] = [
            lambda n: n not in others,
            lambda n: self._suffixed[n] > 0,
            lambda n: n not in numbers,
            lambda n: 2 * self._found[n] > max(self._found[m] for m in fitting),
            lambda n: n in paths,
        ]
        for prefers in preferences:
            fitting = list(filter(prefers, fitting)) or fitting
        if fitting[0] in (*numbers, *others) and paths and not self._suffixed[fitting[0]]:
            raise StokerError(
                f"the column {self.name(paths[0])} of {self.table} names no image in "
                f"{self.files.root}. If column {fitting[0] + 1} does, give --path-column "
                f"{fitting[0] + 1}."
            )
        for _, cells in self.rows if len(fitting) > 1 else ():
            if len({tuple(self.files.find(cell(cells, n))) for n in fitting} - {()}) > 1:
                raise self.unclear(fitting, "path")
        return max(fitting, key=lambda n: self._found[n])

    def _refuse_spills(self) -> None:
        """A separator in an unquoted cell would cut a label short, and move the cells after it."""
        for line, cells in self.rows if self.header else ():
            if any(cells[len(self.header) :]) and any(map(self.files.find, cells[self.path :])):
                raise StokerError(
                    f"line {line} of {self.table} has {len(cells)} cells, and the header has "
                    f"{len(self.header)}. Name each column, and put quotation marks around cells "
                    "that hold the separator."
                )
