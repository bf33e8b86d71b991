"""What a Dataset's format makes of an Arrow column, with no Python object for each number."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from pyarrow import types

from stoker.columns.features import Feature, opaque
from stoker.fallback import Fallback, NotKnown, need

_HOLDERS: dict[str | None, type] = {None: list, "torch": torch.Tensor, "numpy": np.ndarray}
#: The formats for arrays give all integers one dtype, and all floats another.
_DTYPES = {"i": np.int64, "u": np.int64, "f": np.float32, "b": np.bool_}


def converter(field: Any, style: str | None) -> Callable[[Any], Feature]:
    """`style` is the format's name."""
    need(style in _HOLDERS, f"the Dataset has the format {style!r}")
    holder, kind = _HOLDERS[style], field.type
    if _holds_numbers(kind):
        return partial(_numbers, field.name, holder)
    if holder is list:
        return lambda column: opaque(column.to_pylist())
    if types.is_string(kind) or types.is_large_string(kind):
        return partial(_texts, field.name, holder)
    raise NotKnown(f"the Dataset's column {field.name!r} holds neither numbers nor text")


def _is_list(kind: Any) -> bool:
    return types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind)


def _holds_numbers(kind: Any) -> bool:
    if any(base.__name__ == "_ArrayXDExtensionType" for base in type(kind).__mro__):
        kind = kind.storage_type
    while _is_list(kind):
        kind = kind.value_type
    fits = types.is_integer(kind) and not types.is_uint64(kind)
    return fits or kind in (pa.float32(), pa.float64(), pa.bool_())


def _numbers(name: str, holder: type, column: Any) -> Feature:
    found = _flattened(column.storage if isinstance(column, pa.ExtensionArray) else column)
    if found is None and holder is list:
        return opaque(column.to_pylist())
    if found is None:
        raise Fallback(f"{name!r} has missing values, or nested lists of several lengths")
    values, lengths = found
    if holder is not list:
        with np.errstate(over="ignore"):
            values = values.astype(_DTYPES[values.dtype.kind], copy=False)
    return Feature(values, lengths, holder)


def _flattened(column: Any) -> tuple[Any, Any] | None:
    """The numbers and each row's length. Only the outermost lists may differ in length."""
    levels = []
    while _is_list(column.type) and not column.null_count:
        if isinstance(column, pa.FixedSizeListArray):
            levels.append(np.full(len(column), column.type.list_size))
        else:
            offsets = column.offsets.to_numpy()
            levels.append(np.subtract(offsets[1:], offsets[:-1], dtype=np.int64))
        column = column.flatten()
    if column.null_count:
        return None
    values = column.to_numpy(zero_copy_only=False)
    if len(levels) < 2:
        return values, levels[0] if levels else None
    if not all(sizes.all() for sizes in levels) or any(np.ptp(sizes) for sizes in levels[1:]):
        return None
    return values.reshape(-1, *(sizes[0] for sizes in levels[1:])), levels[0]


def _texts(name: str, holder: type, column: Any) -> Feature:
    if column.null_count:
        raise Fallback(f"{name!r} has missing values")
    # The library passes them through an array of NumPy's, which drops trailing nulls.
    texts = [text.rstrip("\0") for text in column.to_pylist()]
    return opaque(list(map(np.str_, texts)) if holder is np.ndarray else texts)
