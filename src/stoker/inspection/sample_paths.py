"""Finds the file behind a sample, without running the dataset's code."""

import operator
import os
from typing import Any

from stoker.inspection.datasets import attributes
from stoker.inspection.wrappers import locate


def sample_path(dataset: Any, key: Any) -> str | None:
    """The file behind a sample, if the dataset holds a list of one path for each sample."""
    try:
        leaf, index = locate(dataset, key)
        length, index = len(leaf), operator.index(index)
        for value in attributes(leaf).values():
            if isinstance(value, list | tuple) and len(value) == length:
                entry = value[index]
                fields = entry if isinstance(entry, list | tuple) else [entry]
                for field in entry.values() if isinstance(entry, dict) else fields:
                    if _is_path(field):
                        return os.fspath(field)
    except (TypeError, LookupError):
        pass
    return None


def _is_path(value: Any) -> bool:
    if not isinstance(value, str):
        return isinstance(value, os.PathLike)
    suffix = os.path.splitext(value)[1][1:]
    return 0 < len(suffix) <= 7 and suffix.isalnum() and not suffix.isdigit() and "\n" not in value
