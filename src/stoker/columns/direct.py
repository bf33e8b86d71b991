"""Casts and arithmetic that write straight into the batch: one pass over large rows, not three."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from stoker.columns.values import Dense, varies
from stoker.reading import Rows

Into = Callable[[Rows, Any], None]
#: NumPy casts to these as torch does, but for floats to integers.
COMMON_DTYPES = {torch.float32: np.float32, torch.float64: np.float64, torch.int64: np.int64}
#: For each operator, NumPy's function and torch's method that works in place.
_IN_PLACE: dict[Any, tuple[Any, Any]] = {
    operator.add: (np.add, torch.Tensor.add_),
    operator.sub: (np.subtract, torch.Tensor.sub_),
    operator.mul: (np.multiply, torch.Tensor.mul_),
    operator.truediv: (np.true_divide, torch.Tensor.div_),
}


def cast(column: Dense, dtype: Any) -> Into | None:
    """For a table's own rows."""
    if column.at is None or type(column.table) is not np.ndarray:
        return None
    target = COMMON_DTYPES.get(dtype) if isinstance(dtype, torch.dtype) else dtype
    if target is None or not np.can_cast(column.table.dtype, target, "same_kind"):
        return None
    return lambda rows, out: np.copyto(out, _unowned(column, rows), "same_kind")


def arithmetic(operation: Any, sides: Any, reads: Any, result: Any) -> Into | None:
    """For a column on the left, and on the right something that is the same for all samples."""
    (column, constant), (_, read_constant) = sides, reads
    if not isinstance(column, Dense) or varies(constant) or column.example.shape != result.shape:
        return None
    is_cast = column.example.dtype != result.dtype
    fill = column.into if column.into and not is_cast else cast(column, result.dtype)
    if fill is None or not result.ndim:
        return None
    numpys, torchs = _IN_PLACE[operation]

    def in_place(rows: Rows, out: Any) -> None:
        fill(rows, out)
        if type(result) is torch.Tensor:
            torchs(torch.from_numpy(out), read_constant(rows))
        else:
            numpys(out, read_constant(rows), out=out)

    def at_once(rows: Rows, out: Any) -> None:
        numpys(_unowned(column, rows), read_constant(rows), out=out)

    return in_place if is_cast or column.at is None or type(result) is torch.Tensor else at_once


def _unowned(column: Dense, rows: Rows) -> Any:
    """The rows' values, which may be a view of the table."""
    assert column.at is not None
    return column.table[column.at.read(rows)[0], None] if len(rows) == 1 else column.read(rows)
