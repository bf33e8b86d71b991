"""A 64-bit digest for each row of a column. They are equal only within one process."""

from collections.abc import Iterable
from typing import Any
from unicodedata import normalize

import numpy as np

from stoker.integrity.tables.parts import Column

#: Rows with fewer numbers may be equal by chance.
MIN_NUMBERS = 4
_MIX = np.uint64(0x9E3779B97F4A7C15)


def of_values(values: Iterable[Any]) -> np.ndarray:
    return np.fromiter(map(hash, values), np.int64).view(np.uint64)


def combined(digests: Iterable[np.ndarray], rows: int) -> np.ndarray:
    whole = np.zeros(rows, np.uint64)
    for each in digests:
        whole = (whole ^ whole >> np.uint64(29) ^ each) * _MIX
    return whole


def numbers_in(column: Column) -> np.ndarray:
    """NaN for what is missing, or is no number."""
    try:
        return np.asarray(column, np.float64).reshape(len(column))
    except (TypeError, ValueError, OverflowError):
        return np.fromiter(map(_number, column), np.float64)


def _number(value: Any) -> float:
    try:
        return float(
            normalize("NFKC", value).replace(",", ".") if isinstance(value, str) else value
        )
    except (TypeError, ValueError, OverflowError):
        return np.nan


def of_arrays(column: Column) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each row's digest, whether its numbers are finite, and whether they differ."""
    if isinstance(column, np.ndarray) and column.size:
        flat = np.ascontiguousarray(column).reshape(len(column), -1)
        digests = of_values(flat.view(f"V{flat[0].nbytes}").ravel().tolist())
        return digests, np.isfinite(flat).all(axis=1), (flat != flat[:, :1]).any(axis=1)
    rows = list(map(_flat, column))
    finite = [row.dtype.kind != "f" or np.isfinite(row).all() for row in rows]
    varied = [row.size >= MIN_NUMBERS and row.min() != row.max() for row in rows]
    return of_values(row.tobytes() for row in rows), np.array(finite, bool), np.array(varied, bool)


def _flat(value: Any) -> np.ndarray:
    if isinstance(value, np.ndarray):
        return value.ravel()
    try:
        return np.asarray(value, np.float64).ravel()
    except (TypeError, ValueError, OverflowError):  # Lists of several lengths, or text.
        return np.frombuffer(repr(value).encode(errors="replace"), np.uint8)
