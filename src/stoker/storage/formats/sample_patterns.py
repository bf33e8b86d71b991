"""Tells a file with an array for each sample from one whose arrays are columns."""

import re
from collections import defaultdict
from pathlib import Path

from stoker.errors import StokerError
from stoker.splits import is_image_name
from stoker.storage.formats import base
from stoker.storage.formats.sample_arrays import matches
from stoker.storage.formats.stored_array import Arrays

#: More numbered arrays than this are seldom columns, whatever their shape.
_MANY = 8


def _families(arrays: Arrays) -> dict[str, list[str]]:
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


def guess(path: Path, arrays: Arrays) -> list[str] | None:
    """None if the arrays are columns. Raises if they could be read in two ways."""
    if not (found := _families(arrays)):
        return None
    (pattern, names), *others = found.items()
    are_images = all(is_image_name(name) or arrays[name].is_colour_image for name in names)
    rest = sorted(arrays.keys() - set(names))
    group, _, own = pattern.rpartition("/")
    if are_images and "*" in group and not re.search(r"[*0-9.]", own):  # A group for each sample.
        patterns = list(dict.fromkeys(f"{group}/{name.rpartition('/')[2]}" for name in arrays))
        if sum(len(matches(arrays, each)) for each in patterns) == len(arrays):
            return patterns
    elif are_images and not others and "*" in own and all(re.search(r"[0-9.]", n) for n in names):
        keys = list(matches(arrays, pattern))
        # Only consecutive numbers show which row of another array goes with which image.
        numbers = [int(key) if key.isdigit() else -1 for key in keys]
        is_ordered = numbers in (list(range(at, at + len(names))) for at in (0, 1))
        is_aligned = all(is_ordered and arrays[name].rows == len(names) for name in rest)
        if len(keys) == len(names) and is_aligned:
            return [pattern, *rest]
    example = repr(",".join(list(found)[:3])) + " (paired) or '*' (one after another)" * bool(
        others
    )
    raise StokerError(
        f"{path} seems to hold a dataset for each sample: {base.some(names, 3)}. For a row of "
        f"each, give {base.COLUMNS} as {example}; to read them as columns, give their names"
    )
