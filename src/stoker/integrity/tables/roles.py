"""Decides what each column of a table is for, from its name and its first values."""

import re
from collections import Counter
from collections.abc import Iterator
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np

from stoker.integrity.files.labels.columns import LABEL
from stoker.integrity.files.labels.spaced import NUMBER
from stoker.integrity.tables.parts import Column
from stoker.integrity.tables.words import words_of
from stoker.splits import role_of

SAMPLED_ROWS, TEXT_START = 1000, 200
#: Cells with this many words on average are text, and not names.
TEXT_WORDS = 3
#: A column with no telling name may hold labels if it has about 2 to this power values at most.
CLASS_BITS = 3.5
#: Each is for a name in lower case, with `_` between its words.
_LABEL = re.compile(rf"(gold|true)?{LABEL.pattern}|sentiment|polarity|intent|emotion|classindex")
_SPLIT = re.compile(r"(data_?)?(split|subset|set|partition)")
_TEXT = re.compile(r"(.*_)?(text|sentence|content|question|prompt|review|tweet|document)s?_?\d?")
_ANSWER = re.compile(
    r"(.*_)?(answer|output|response|completion|summary|highlight|target|chosen|rejected|solution|"
    r"explanation|label)s?"
)
_NOTES = re.compile(
    r"(.*_)?(u?u?ids?|idx|index|url|link|source|date|time|timestamp|at|author|user(_?name)?|"
    r"license|meta(data)?|path|file(_?name)?|fold|annotator|lang(uage)?|speaker|domain)|unnamed_\d+|index_level_\d+|row|no|"
    r"label_text|"
)


class Role(Enum):
    SPLIT = auto()
    LABEL = auto()
    #: What a model reads, and what it should write.
    TEXT = auto()
    ANSWER = auto()
    #: Several numbers in each row, or one.
    ARRAY = auto()
    NUMBER = auto()
    #: Any other value that describes a sample, such as a short name.
    DETAIL = auto()
    #: Identifiers, and where a row came from.
    NOTES = auto()


class ColumnProfile(NamedTuple):
    role: Role
    #: How many bits of its values tell two rows apart.
    bits: float = 0.0
    is_unique: bool = False
    #: For an array, the mean number of values in a row.
    size: float = 0.0


def plain_name(name: str) -> str:
    return "_".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()))


def is_known_name(name: str) -> bool:
    plain = plain_name(name)
    return len(name.split()) < 3 and bool(_LABEL.fullmatch(plain) or _TEXT.fullmatch(plain))


def profile(name: str, column: Column, label: str | None) -> ColumnProfile | None:
    """None while it has no values. `name` is plain, and `label` is the name that the user gave."""
    head = column[:SAMPLED_ROWS]
    if isinstance(head, np.ndarray) and head.ndim > 1:
        return ColumnProfile(Role.ARRAY, size=head[0].size)
    values = head.tolist() if isinstance(head, np.ndarray) else head
    if not (values := [v for v in values if _is_filled(v)] or [v for v in column if _is_filled(v)]):
        is_label = name == label or (not label and _LABEL.fullmatch(name))
        return (
            ColumnProfile(Role.LABEL if is_label else Role.TEXT)
            if is_label or name == "text"
            else None
        )
    if all(map(_is_array, values)):
        return ColumnProfile(Role.ARRAY, size=float(np.mean([len(value) for value in values])))
    counts = np.array(list(Counter(map(str, values)).values()))
    bits = -float(np.log2(np.square(counts / counts.sum()).sum()))
    return ColumnProfile(_role(name, values, label), bits, len(counts) == len(values))


def only_class_column(columns: dict[str, ColumnProfile]) -> str | None:
    """Beside text, the only other column holds the labels, if it has few values."""
    roles = {column.role for column in columns.values()}
    others = [n for n, c in columns.items() if c.role not in (Role.TEXT, Role.NOTES, Role.SPLIT)]
    if Role.TEXT not in roles or len(others) != 1:
        return None
    role, bits, is_unique, _ = columns[others[0]]
    return (
        others[0]
        if role in (Role.NUMBER, Role.DETAIL) and bits < CLASS_BITS and not is_unique
        else None
    )


def _role(name: str, values: list[Any], label: str | None) -> Role:
    words = np.mean([len(words_of(text_in(value)[:TEXT_START])) for value in values])
    is_number = 10 * sum(bool(NUMBER.fullmatch(str(v).strip())) for v in values) >= 9 * len(values)
    repeats = 2 * len(set(map(str, values))) <= len(values)
    is_class = repeats or words < TEXT_WORDS
    if name == label:
        return Role.LABEL
    if not label and is_class and _LABEL.fullmatch(name.replace("_", "")):
        return Role.DETAIL if isinstance(values[0], list | dict) else Role.LABEL
    if _SPLIT.fullmatch(name) and any(role_of(str(value)) for value in set(map(str, values))):
        return Role.SPLIT
    if _NOTES.fullmatch(name) and not (name == "source" and not is_class and " " in str(values[0])):
        return Role.NOTES
    if is_number:
        return Role.NUMBER
    if _ANSWER.fullmatch(name):
        return Role.ANSWER
    has_letters = any(map(str.isalpha, "".join(map(text_in, values[:20]))))
    is_prose = words >= TEXT_WORDS and has_letters and any(map(_has_gaps, values))
    return Role.TEXT if is_prose or _TEXT.fullmatch(name) else Role.DETAIL


def _has_gaps(value: Any) -> bool:
    """A path or an address is several words too, but has no space."""
    text = text_in(value)
    return " " in text or not text.isascii()


def _is_filled(value: Any) -> bool:
    if isinstance(value, str):
        return bool(value.strip())
    return len(value) > 0 if hasattr(value, "__len__") else value is not None and value == value


def _is_array(value: Any) -> bool:
    while isinstance(value, list) and value and isinstance(value[0], list):
        value = value[0]
    return isinstance(value, np.ndarray) or (
        isinstance(value, list) and bool(value) and type(value[0]) in (int, float)
    )


def text_in(value: Any) -> str:
    """A chat's messages, a list of tokens or a pair of translations, as one text."""
    return value if type(value) is str else " ".join(_strings(value))


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        yield from (text for key in sorted(value) for text in _strings(value[key]))
    elif isinstance(value, list | tuple):
        yield from (text for item in value for text in _strings(item))
    elif isinstance(value, str | int | float) and value == value:
        yield str(value)
