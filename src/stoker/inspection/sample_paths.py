"""Finds the file behind a sample, running none of the dataset's code but `__len__`."""

import operator
import os
from itertools import islice
from typing import Any

from stoker.inspection.datasets import attributes
from stoker.inspection.wrappers import locate

#: An entry may be a whole row of numbers. A path is among its first fields.
MAX_FIELDS = 64


def sample_path(dataset: Any, key: Any, lengths: dict[int, int] | None = None) -> str | None:
    """The file behind a sample, if the dataset holds a list of one path for each sample.

    `lengths` keeps each inner dataset's from call to call, as `__len__` may be slow.
    """
    lengths = {} if lengths is None else lengths
    try:
        leaf, index = locate(dataset, key)
        index = operator.index(index)
        for value in attributes(leaf).values():
            is_long_enough = isinstance(value, list | tuple) and -len(value) <= index < len(value)
            if is_long_enough and (path := _path_in(value[index])):
                if id(leaf) not in lengths:
                    lengths[id(leaf)] = len(leaf)
                if lengths[id(leaf)] == len(value):
                    return path
    except (TypeError, LookupError):
        pass
    return None


def _path_in(entry: Any) -> str | None:
    fields = entry if isinstance(entry, list | tuple) else [entry]
    first = islice(entry.values() if isinstance(entry, dict) else fields, MAX_FIELDS)
    return next((os.fspath(field) for field in first if _is_path(field)), None)


def _is_path(value: Any) -> bool:
    if not isinstance(value, str):
        return isinstance(value, os.PathLike)
    suffix = os.path.splitext(value)[1][1:]
    return 0 < len(suffix) <= 7 and suffix.isalnum() and not suffix.isdigit() and "\n" not in value
