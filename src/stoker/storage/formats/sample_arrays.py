"""Files with an array for each sample, where a pattern such as `images/*` stands for a column."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from stoker.errors import StokerError
from stoker.splits import is_image_name
from stoker.storage.folders import in_number_order
from stoker.storage.formats import base, objects
from stoker.storage.formats.base import Piece
from stoker.storage.formats.objects import Deferred
from stoker.storage.samples import images
from stoker.storage.samples.structure import Leaf

#: More numbered arrays than this are seldom columns, whatever their shape.
_MANY = 8


@dataclass(frozen=True)
class StoredArray:
    shape: tuple[int, ...]
    dtype: np.dtype
    #: Its rows, as a column of this name.
    column: Callable[[str], tuple[Leaf, Piece]]
    #: All of it.
    value: Callable[[], Any]
    attributes: Callable[[], dict[str, Any]] = dict
    #: The same with its rows along the last axis, in a format that has both conventions.
    by_last_axis: "StoredArray | None" = None

    @property
    def rows(self) -> int:
        return self.shape[0] if self.shape else 0

    @property
    def ends(self) -> list[int]:
        """The lengths that it may have as a column."""
        return [array.rows for array in (self, self.by_last_axis) if array]

    @property
    def is_colour_image(self) -> bool:
        is_shaped = len(self.shape) == 3 and self.shape[2] in (3, 4) and min(self.shape[:2]) > 1
        return is_shaped and self.dtype == np.uint8


Arrays = dict[str, StoredArray]


def families(arrays: Arrays) -> dict[str, list[str]]:
    """By pattern, the arrays that look like one sample each: by their names, shapes and number."""
    numbered, siblings, cousins = defaultdict(list), defaultdict(list), defaultdict(list)
    for name in arrays:
        numbered[re.sub(r"[0-9]+", "*", name)].append(name)
        siblings[re.sub(r"[^/]+$", "*", name)].append(name)
        cousins[re.sub(r"[^/]+(?=/[^/]+$)", "*", name)].append(name)
    lengths = {array.rows for array in arrays.values() if len(array.shape) == 1}

    def are_samples(pattern: str, names: list[str], is_numbered: bool) -> bool:
        members, first = [arrays[name] for name in names], arrays[names[0]]
        if "*" in pattern and all(map(is_image_name, names)):
            return True
        if len(names) < 2 or any(member.dtype != first.dtype for member in members):
            return False
        if len(first.shape) < 2:
            return is_numbered and pattern.rpartition("/")[2] == "*" and len(names) > _MANY
        if any(len(member.shape) < 2 for member in members):
            return False
        is_even = all(member.rows == first.rows for member in members)
        if is_even and first.rows in lengths - {len(names)}:
            return False  # There is a label for each of their rows.
        if all(member.is_colour_image for member in members):
            return True
        if is_even and any(member.shape != first.shape for member in members):
            return False
        signs = is_numbered + (first.dtype.kind == "u") + (len(names) > 2)
        return len(names) > _MANY or (len(first.shape) <= 3 and signs >= 2)

    ways = [
        {p: names for p, names in groups.items() if are_samples(p, names, groups is numbered)}
        for groups in (numbered, siblings, cousins)
    ]
    return max(ways, key=lambda found: (sum(map(len, found.values())), -len(found)))


def patterns_for(path: Path, arrays: Arrays) -> list[str] | None:
    """None if the arrays are columns. Raises if they could be read in two ways."""
    if not (found := families(arrays)):
        return None
    (pattern, names), *others = found.items()
    are_images = all(is_image_name(name) or arrays[name].is_colour_image for name in names)
    rest = sorted(arrays.keys() - set(names))
    group, _, own = pattern.rpartition("/")
    if are_images and "*" in group and not re.search(r"[*0-9.]", own):  # A group for each sample.
        patterns = list(dict.fromkeys(f"{group}/{name.rpartition('/')[2]}" for name in arrays))
        if sum(len(_matches(arrays, each)) for each in patterns) == len(arrays):
            return patterns
    elif are_images and not others and "*" in own and all(re.search(r"[0-9.]", n) for n in names):
        keys = list(_matches(arrays, pattern))
        # Only consecutive numbers show which row of another array goes with which image.
        numbers = [int(key) if key.isdigit() else -1 for key in keys]
        is_ordered = numbers in (list(range(at, at + len(names))) for at in (0, 1))
        is_aligned = all(is_ordered and arrays[name].rows == len(names) for name in rest)
        if len(keys) == len(names) and is_aligned:
            return [pattern, *rest]
    raise StokerError(
        f"{path} seems to hold a dataset for each sample: {base.some(names, 3)}. Give "
        f"{base.COLUMNS} a pattern such as {'*' if others and '*' in own else pattern!r} for a row of each "
        "dataset, or their names to read them as columns"
    )


def gathered(path: Path, arrays: Arrays, wanted: Sequence[str]) -> tuple[Arrays, list[str]]:
    """A column for each pattern, with the samples' names and attributes, and the arrays used."""
    matched = {p: _matches(arrays, p) for p in wanted if "*" in p and p not in arrays}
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


def _matches(arrays: Arrays, pattern: str) -> dict[str, str]:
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
        return Deferred(images.decode_stored, (_bytes_in(value), None, f"image {row} of {path}"))
    is_swapped = isinstance(value, np.ndarray) and not value.dtype.isnative
    return value.astype(value.dtype.newbyteorder("=")) if is_swapped else value


def _attribute(members: list[StoredArray], key: str, row: int) -> Any:
    return members[row].attributes().get(key)
