"""The columns of a Parquet table that are kept in the names of its folders."""

import pickle
import re
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np

from stoker.storage.blocks import RaggedRows, Segment
from stoker.storage.formats import base, npy
from stoker.storage.formats.base import ColumnPiece
from stoker.storage.formats.parquet_columns import RowGroups
from stoker.storage.samples.structure import Leaf

_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
_BLOCK_ROWS = 4096


def found_in(folder: Path, files: list[RowGroups]) -> dict[str, list[str | None]]:
    """Each file's value of the columns that are kept only in folder names, such as `label=3`."""
    named = [
        {
            unquote(key): unquote(value)
            for key, _, value in (name.partition("=") for name in names if "=" in name)
        }
        for names in (file.path.parent.relative_to(folder).parts for file in files)
    ]
    return {
        key: [None if own.get(key) == _HIVE_NULL else own.get(key) for own in named]
        for key in dict.fromkeys(key for own in named for key in own)
    }


def typed(name: str, texts: list[str | None]) -> tuple[Leaf, list[Any]]:
    """Whole numbers or else text, as pyarrow takes them, and each value as it is stored."""
    is_whole = all(text is None or re.fullmatch(r"0|-?[1-9][0-9]{0,17}", text) for text in texts)
    values: list[Any] = [int(text) if is_whole and text else text for text in texts]
    if None in values:
        return Leaf("object", name), list(map(pickle.dumps, values))
    if is_whole:
        return npy.leaf_for(name, np.dtype(np.int64), ()), values
    return Leaf("text", name), [value.encode() for value in values]


def piece(file: RowGroups, value: int | bytes) -> ColumnPiece:
    bounds = base.even_bounds(int(file.bounds[-1]), _BLOCK_ROWS)
    return ColumnPiece(str(file.path), "decoded", bounds, partial(_constant, value))


def _constant(value: int | bytes) -> Segment:
    if isinstance(value, int):
        return lambda start, stop: np.full(stop - start, value, np.int64)
    return lambda start, stop: RaggedRows.of([value] * (stop - start))
