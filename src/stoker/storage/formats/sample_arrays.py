"""Files with an array for each sample, where a pattern such as `images/*` stands for a column."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from stoker.errors import StokerError
from stoker.storage.folders import in_number_order
from stoker.storage.formats import base, objects
from stoker.storage.formats.objects import DeferredCall
from stoker.storage.formats.stored_array import Arrays, StoredArray
from stoker.storage.samples import images


def gathered(path: Path, arrays: Arrays, wanted: Sequence[str]) -> tuple[Arrays, list[str]]:
    """A column for each pattern, with the samples' names and attributes, and the arrays used."""
    matched = {p: matches(arrays, p) for p in wanted if "*" in p and p not in arrays}
    if not matched:
        return {}, []
    first = next(iter(matched.values()))
    columns: Arrays = {}

    def add(name: str, value: Callable[[int], Any], has_images: bool = False) -> None:
        while name in columns or name in wanted:
            name += "_"
        piece = objects.piece(str(path), len(first), value)
        columns[name] = StoredArray(
            (len(first),), np.dtype(object), lambda n: (objects.leaf(n, has_images), piece), list
        )

    for pattern, names in matched.items():
        if not names or names.keys() != first.keys():
            cause = "other samples than the first pattern" if names else "no dataset"
            raise StokerError(f"in {path}, {pattern!r} matches {cause}. Give other {base.COLUMNS}")
        members = [arrays[name] for name in names.values()]
        are_files = len(members[0].shape) < 2 and images.is_file(_bytes_in(members[0].value()))
        stem = re.sub(r".*\*[^/]*/|\*+(\.\w+$)?", "", pattern).strip("/_-. ") or "data"
        add(stem, partial(_value, path, members, are_files), are_files)
    members = [arrays[name] for name in first.values()]
    for key in members[0].attributes():
        add(key, partial(_attribute, members, key))
    add("name", list(first).__getitem__)
    return columns, [name for names in matched.values() for name in names.values()]


def matches(arrays: Arrays, pattern: str) -> dict[str, str]:
    """The names that fit, in the order of their numbers, by the part that the stars stand for."""
    before, *between, after = map(re.escape, re.split(r"\*+", pattern))
    regex = re.compile(f"{before}({'.*'.join(['', *between, ''])}){after}")
    found = {match[1]: name for name in arrays if (match := regex.fullmatch(name))}
    return {key: found[key] for key in sorted(found, key=in_number_order)}


def _bytes_in(value: Any) -> bytes:
    return value if isinstance(value, bytes) else np.asarray(value).tobytes()


def _value(path: Path, members: list[StoredArray], are_files: bool, row: int) -> Any:
    value = members[row].value()
    if are_files:
        return DeferredCall(
            images.decode_stored, (_bytes_in(value), None, f"image {row} of {path}")
        )
    is_swapped = isinstance(value, np.ndarray) and not value.dtype.isnative
    return value.astype(value.dtype.newbyteorder("=")) if is_swapped else value


def _attribute(members: list[StoredArray], key: str, row: int) -> Any:
    return members[row].attributes().get(key)
