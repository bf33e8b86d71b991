"""Reads all rows of a table once, and keeps a few numbers for each."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from stoker.errors import StokerError
from stoker.integrity.files.labels.columns import meaning
from stoker.integrity.files.labels.labelled import MISSING, LabelOptions
from stoker.integrity.files.labels.table import whole_number
from stoker.integrity.tables import digests
from stoker.integrity.tables.near_copies import Sketches
from stoker.integrity.tables.parts import Batch, Column, Part
from stoker.integrity.tables.roles import (
    ColumnProfile,
    Role,
    only_class_column,
    plain_name,
    profile,
    text_in,
)
from stoker.integrity.tables.words import words_of
from stoker.progress import progress
from stoker.splits import role_of

#: Shorter texts, such as "Thank you!", repeat by chance. So do arrays of fewer numbers.
MIN_WORDS, MIN_CHARACTERS, MIN_ARRAY = 4, 20, 8
MAX_ROWS, MAX_CLASSES, MAX_SPLITS = 100_000_000, 100_000, 1000
#: The label of a row that has none.
NO_LABEL = 0
ROW = np.dtype(
    [
        ("part", "i4"),
        #: Its line, or its index in its part.
        ("place", "i8"),
        ("split", "i2"),
        ("label", "i8"),
        #: Digests of what the model gets: as it is, and without case, spacing and punctuation.
        ("exact", "u8"),
        ("loose", "u8"),
        #: A digest of its answers, and of what else may set apart two rows with one input.
        ("rest", "u8"),
        #: Whether an equal row would be a copy, and not chance.
        ("is_distinct", "?"),
        ("is_empty", "?"),
    ],
    align=True,
)


@dataclass
class Rows:
    parts: Sequence[Part]
    options: LabelOptions
    #: Only these columns, by their plain names.
    wanted: set[str] | None = None
    table: np.ndarray = field(default_factory=lambda: np.zeros(0, ROW))
    #: By plain name. The first values of a column decide for all splits.
    columns: dict[str, ColumnProfile] = field(default_factory=dict)
    spellings: dict[str, str] = field(default_factory=dict)
    splits: dict[str, int] = field(default_factory=dict)
    classes: dict[int, str] = field(default_factory=dict)
    #: By column: the rows in which it is empty, or has a number that is not finite.
    gaps: dict[str, list[np.ndarray]] = field(default_factory=lambda: defaultdict(list))
    #: The part, the line and the reason.
    broken: list[tuple[Part, int, str]] = field(default_factory=list)
    #: The numbers of the parts that have the column of labels.
    labelled_parts: set[int] = field(default_factory=set)
    sketches: Sketches | None = None
    _count: int = 0

    def read(self) -> None:
        tables = [self.table]
        with progress("Reading rows", None) as advance:
            for number, part in enumerate(self.parts):
                for batch in part.batches():
                    self.broken += [(part, *pair) for pair in batch.broken]
                    if len(batch.places):
                        tables.append(self._rows_of(number, batch))
                    self._count += len(batch.places)
                    advance(len(batch.places))
                    if self._count > MAX_ROWS:
                        raise StokerError(
                            f"there are over {MAX_ROWS:,} rows. Check a part of them."
                        )
        self.table = np.concatenate(tables)

    def named(self, *roles: Role) -> list[str]:
        return sorted(name for name, column in self.columns.items() if column.role in roles)

    @property
    def label(self) -> str | None:
        """Of several, the first in the table."""
        return next((n for n, column in self.columns.items() if column.role is Role.LABEL), None)

    @property
    def largest_array(self) -> str | None:
        name = max(self.named(Role.ARRAY), key=lambda n: self.columns[n].size, default=None)
        return name if name and self.columns[name].size >= MIN_ARRAY else None

    @cached_property
    def has_several_splits(self) -> bool:
        return len({part.split for part in self.parts}) > 1

    def _rows_of(self, number: int, batch: Batch) -> np.ndarray:
        part, columns = self.parts[number], self._profiled(batch)
        rows = np.zeros(len(batch.places), ROW)
        rows["part"], rows["place"] = number, batch.places
        named = next((columns[name] for name in self.named(Role.SPLIT) if name in columns), None)
        rows["split"] = self._split(part.split) if named is None else self._splits(part, named)
        if (label := self.label) and label in columns:
            self.labelled_parts.add(number)
            names = {plain_name(name): own for name, own in part.class_names.items()}
            rows["label"] = self._labels(columns[label], names.get(label, []))
        found = dict(self._digests(columns))
        inputs = self.named(Role.TEXT) or [self.largest_array or ""]
        if self.named(Role.TEXT):
            self._add_text(rows, [columns[name] for name in inputs if name in columns])
            rest = (d for n, (d, _) in found.items() if n not in inputs and not self._is_own(n))
            rows["rest"] = digests.combined(rest, len(rows))
        elif inputs[0] in found:
            rows["exact"], rows["is_distinct"] = found[inputs[0]]
            rows["loose"] = rows["exact"]
        else:
            rows["exact"] = rows["loose"] = digests.combined(
                (d for d, _ in found.values()), len(rows)
            )
            rows["is_distinct"] = bool(found)
        return rows

    def _is_own(self, name: str) -> bool:
        """Whether each row has a value of its own, which says nothing of two rows being copies."""
        return self.columns[name].is_unique and self.columns[name].role is not Role.ANSWER

    def _profiled(self, batch: Batch) -> dict[str, Column]:
        asked = self.options.label_column and plain_name(self.options.label_column)
        columns: dict[str, Column] = {}
        for spelling, column in batch.columns.items():
            name = plain_name(spelling)
            if self.wanted is not None and name not in self.wanted:
                continue
            if name in columns:  # Rows of JSON may spell a key in several ways.
                column = [b if a is None else a for a, b in zip(columns[name], column, strict=True)]
            columns[name] = column
            self.spellings.setdefault(name, spelling.strip())
        for name, column in columns.items():
            if name not in self.columns and (found := profile(name, column, asked)):
                self.columns[name] = found
        if not (self._count or asked or self.label) and (only := only_class_column(self.columns)):
            self.columns[only] = ColumnProfile(Role.LABEL)
        return columns

    def _split(self, name: str) -> int:
        if len(self.splits) > MAX_SPLITS:
            raise StokerError(f"the rows name over {MAX_SPLITS:,} splits. Leave that column out.")
        return self.splits.setdefault(name, len(self.splits))

    def _splits(self, part: Part, column: Column) -> list[int]:
        """Where the files are the splits, the column only tells where a row once came from."""
        names = list(map(text_in, column))
        own = part.split if self.has_several_splits else None
        numbers = {
            name: self._split(own or role_of(name) or meaning(name) or part.split)
            for name in dict.fromkeys(names)
        }
        return [numbers[name] for name in names]

    def _labels(self, column: Column, names: list[str]) -> list[int]:
        words = MISSING if self.options.missing_labels is None else self.options.missing_labels
        missing = {"", *map(meaning, words)}
        texts = list(map(text_in, column.tolist() if isinstance(column, np.ndarray) else column))
        codes = {}
        for text in dict.fromkeys(texts):
            name = whole_number(text.strip())
            if names:  # Hugging Face has -1 for a row with no label.
                is_class = name.isdecimal() and int(name) < len(names)
                name = names[int(name)] if is_class else "" if name == "-1" else name
            is_missing = meaning(name) in missing and not (names and name)
            codes[text] = NO_LABEL if is_missing else hash(meaning(name))
            if len(self.classes) < MAX_CLASSES and not is_missing:
                self.classes.setdefault(codes[text], name)
        return [codes[text] for text in texts]

    def _digests(self, columns: dict[str, Column]) -> Iterator[tuple[str, tuple]]:
        """For all but text: each row's digest, and whether it is varied. Notes the gaps too."""
        rows = len(next(iter(columns.values()), ()))
        for name in self.named(Role.TEXT, Role.ANSWER, Role.ARRAY, Role.NUMBER, Role.DETAIL):
            role, column = self.columns[name].role, columns.get(name)
            if column is None:
                continue
            if role is Role.ARRAY:
                own, is_sound, is_varied = digests.of_arrays(column)
            elif role is Role.NUMBER:
                numbers = digests.numbers_in(column)
                own, is_sound, is_varied = numbers.view(np.uint64), np.isfinite(numbers), None
            else:
                texts = [text_in(value).strip() for value in column]
                own, is_varied = digests.of_values(texts), None
                is_sound = np.fromiter(map(bool, texts), bool, rows)
            if role is not Role.DETAIL and not is_sound.all():
                self.gaps[name].append(self._count + np.flatnonzero(~is_sound))
            yield name, (own, is_varied)

    def _add_text(self, rows: np.ndarray, columns: list[Column]) -> None:
        cells = [[text_in(value) for value in column] for column in columns] or [[""] * len(rows)]
        texts = (
            cells[0]
            if len(cells) == 1
            else ["\n".join(filter(None, c)) for c in zip(*cells, strict=True)]
        )
        words = list(map(words_of, texts))
        rows["exact"], rows["loose"] = (
            digests.of_values(texts),
            digests.of_values(map(b" ".join, words)),
        )
        n_words, n_characters = (np.fromiter(map(len, each), int) for each in (words, texts))
        rows["is_distinct"] = (n_words >= MIN_WORDS) | (
            (n_characters >= MIN_CHARACTERS) & (n_words > 0)
        )
        rows["is_empty"] = [not text or text.isspace() for text in texts] if columns else False
        if not self._count and (self.has_several_splits or self.named(Role.SPLIT)):
            self.sketches = Sketches()
        if self.sketches:
            self.sketches.add(words)

    def splits_of(self, rows: Sequence[int] | np.ndarray) -> list[str]:
        return list(map(list(self.splits).__getitem__, self.table["split"][rows].tolist()))

    def labels_of(self, rows: Sequence[int] | np.ndarray) -> list[str | None]:
        return list(map(self.classes.get, self.table["label"][rows].tolist()))

    def names_of(self, rows: Sequence[int] | np.ndarray) -> list[str | int]:
        """A file and a line, or an index in the split."""
        parts, places = (self.table[key][rows].tolist() for key in ("part", "place"))
        return [
            f"{self.parts[n].path}:{place}" if self.parts[n].has_lines else self._starts[n] + place
            for n, place in zip(parts, places, strict=True)
        ]

    @cached_property
    def _starts(self) -> list[int]:
        """For each part, its first row's index in its split."""
        before: dict[str, int] = defaultdict(int)
        starts, sizes = [], np.bincount(self.table["part"], minlength=len(self.parts)).tolist()
        for part, size in zip(self.parts, sizes, strict=True):
            starts.append(before[part.split])
            before[part.split] += size
        return starts
