"""Which of a sample's fields is its label."""

import re
from typing import Any

import numpy as np

from stoker.integrity.pipeline.samples import Fields

LABEL_NAME = re.compile(r"label|target|class|categ|'y'|'cls'", re.IGNORECASE)


def names_label(path: str) -> bool:
    return path == "[1]" or bool(LABEL_NAME.search(path))


def label_in(fields: Fields) -> int | None:
    path = label_field(fields)
    return None if path is None else int(fields[path].item())


def label_field(fields: Fields) -> str | None:
    whole = [
        path
        for path, value in fields.items()
        if isinstance(value, np.ndarray) and value.size == 1 and value.dtype.kind in "iu"
    ]
    return next(filter(LABEL_NAME.search, whole), "[1]" if "[1]" in whole else None)


def is_null(value: Any) -> bool:
    """None, NaN, or what NaN becomes when it is cast to an integer."""
    if not isinstance(value, np.ndarray):
        return value is None
    if value.size != 1 or value.dtype.kind not in "fi":
        return False
    number = value.item()
    return bool(number != number or number in (-(2**31), -(2**63)))
