"""Subscripts and operators on values that may differ by sample."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from stoker.columns import arrays
from stoker.columns.values import (
    ARRAYS,
    CONTAINERS,
    SCALARS,
    Column,
    Dense,
    Index,
    Items,
    as_index,
    each,
    example_of,
    folded,
    objects,
    varies,
)
from stoker.fallback import Fallback, NotKnown
from stoker.reading import Rows

#: The most fields, or turns of a loop, in one sample.
MAX_FIELDS = 64
#: Index arithmetic is done in int64. Batches whose results may not fit go the ordinary way.
MAX_INDEX_CONSTANT, _INT64_LIMIT = 1 << 31, 1 << 63

_DESCRIPTIONS = (torch.dtype, torch.device, torch.Size, range, type(...))
_ON_INDICES = (operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod)


class _Comparison(Items):
    """Of an index. It is a `numpy.bool_` if the key is NumPy's, and that has its own arithmetic."""


def is_plain(value: Any) -> bool:
    """Whether this is the same for every sample, and using it runs no user code."""
    kind = type(value)
    if kind in (tuple, list):
        return len(value) <= MAX_FIELDS and all(map(is_plain, value))
    if kind is slice:
        return is_plain((value.start, value.stop, value.step))
    if kind in ARRAYS:
        return value.dtype != object
    if kind is type:
        return value in SCALARS
    return kind in SCALARS or kind in _DESCRIPTIONS or issubclass(kind, np.dtype)


def require_data(*values: Any) -> None:
    """Each value must be plain, or a column of numbers, text or arrays."""
    for value in values:
        kind = type(example_of(value))
        if not (kind not in CONTAINERS if varies(value) else is_plain(value)):
            raise NotKnown(f"it computes with a {kind.__name__}")


def subscript(owner: Any, key: Any) -> Any:
    """`owner[key]`, for a column, an array or a built-in container."""
    parts = key if type(key) is tuple else (key,)
    if isinstance(owner, Dense):
        return arrays.sliced(owner, _basic(parts))
    if type(owner) in ARRAYS and parts and _moves(parts[0]):
        return _from_array(owner, parts[0], parts[1:])
    if type(owner) in (list, tuple, range) and varies(key):
        return _from_sequence(owner, as_index(key))
    require_data(key)
    if isinstance(owner, Items) or (type(owner) is dict and varies(key)):
        return each(operator.getitem, owner, key)
    if varies(owner) or varies(key):
        raise NotKnown(f"it indexes a {type(example_of(owner)).__name__}")
    return folded(operator.getitem, owner, key)


def _moves(part: Any) -> bool:
    return varies(part) or (type(part) is slice and (varies(part.start) or varies(part.stop)))


def _basic(parts: tuple[Any, ...]) -> tuple[Any, ...]:
    if not is_plain(parts) or not set(map(type, parts)) <= {int, slice, type(None), type(...)}:
        raise NotKnown("it indexes an array with more than constant integers and slices")
    return parts


def _from_array(array: Any, first: Any, rest: tuple[Any, ...]) -> Column:
    if type(first) is slice:
        if first.step is not None or not (varies(first.start) and varies(first.stop)):
            raise NotKnown("the windows have a step, or differ in length")
        windows = arrays.window(array, first.start, first.stop)
        return arrays.sliced(windows, (slice(None), *_basic(rest))) if rest else windows
    at = as_index(first)
    if type(array) is np.ndarray and array.dtype.kind in "OU":
        entries = array[(slice(None), *_basic(rest))]
        return objects((at,), entries[at.example], lambda rows: list(entries[at.read(rows)]))
    values = arrays.gather((at,), array[at.example], arrays.table_of(array), at)
    return arrays.sliced(values, _basic(rest)) if rest else values


def _from_sequence(sequence: Any, at: Index) -> Column:
    def read(rows: Rows) -> list[Any]:
        return [sequence[row] for row in at.read(rows).tolist()]

    return objects((at,), sequence[at.example], read)


def unpacked(column: Column) -> list[Column]:
    """The parts of each sample's tuple, list or array."""
    count = len(column.example)
    if count > MAX_FIELDS or type(column.example) is dict:
        raise NotKnown("it takes apart a dict, or a long sequence, for each sample")
    if isinstance(column, Dense):
        return [arrays.sliced(column, (position,)) for position in range(count)]

    def read(rows: Rows) -> Any:
        values = column.read(rows)
        if set(map(len, values)) != {count}:
            raise Fallback("the samples differ in length")
        return values

    even = Items((column,), column.example, read)
    return [each(operator.itemgetter(position), even) for position in range(count)]


def binary(operation: Callable[[Any, Any], Any], left: Any, right: Any) -> Any:
    """Arithmetic or a comparison."""
    sides = (left, right)
    if operation is operator.add and type(left) is type(right) is tuple:
        return left + right
    require_data(*sides)
    if not any(map(varies, sides)):
        return folded(operation, left, right)
    if _Comparison in map(type, sides):
        raise NotKnown("it computes with a comparison of the index")
    if any(isinstance(side, Index) for side in sides):
        return _on_index(operation, left, right)
    kinds = {type(example_of(side)) for side in sides}
    all_dense = all(isinstance(side, Dense) for side in sides if varies(side))
    if kinds & ARRAYS or (all_dense and operation in arrays.ARITHMETIC):
        return arrays.combined(operation, left, right)
    return each(operation, left, right)


def _on_index(operation: Callable[[Any, Any], Any], left: Any, right: Any) -> Column:
    """Only what comes out the same whether the key is an `int` or a `numpy.int64`."""
    sides: list[Any] = [as_index(side) if varies(side) else _small(side) for side in (left, right)]
    inputs, example = tuple(filter(varies, sides)), operation(*map(example_of, sides))
    first, second = (side.read if varies(side) else lambda _, c=side: c for side in sides)
    if type(example) is bool:
        return _Comparison(inputs, example, lambda r: operation(first(r), second(r)).tolist())
    if operation not in _ON_INDICES or (operation in _ON_INDICES[2:] and len(inputs) == 2):
        raise NotKnown(f"it computes {operation.__name__} on the index")
    if operation in _ON_INDICES[3:] and varies(right):
        raise NotKnown("it divides by the index")
    if type(example) is not int and not str(example.dtype).endswith("int64"):
        raise NotKnown(f"it computes with an index of {example.dtype}")
    lines = [side.line if varies(side) else (0, side) for side in sides]
    if None in lines or operation in _ON_INDICES[3:]:
        return Index(inputs, example, lambda rows: _exactly(operation, first(rows), second(rows)))
    offset = operation(*[line[1] for line in lines])
    scale = _small(operation(*map(sum, lines)) - offset)
    if abs(offset) >= _INT64_LIMIT // 2:
        raise NotKnown("it computes with the index and a very large integer")

    def read(rows: Rows) -> Rows:
        if int(rows[rows.argmax()]) * abs(scale) >= _INT64_LIMIT // 2:
            raise Fallback("an integer is too large for int64")
        return rows + offset if scale == 1 else rows * scale + offset

    return Index(inputs, example, read, (scale, offset))


def _exactly(operation: Callable[[Any, Any], Any], left: Any, right: Any) -> Rows:
    """Python's integers don't overflow, and NumPy's would do so in silence."""
    if operation in _ON_INDICES[:3]:
        first, second = _magnitude(left), _magnitude(right)
        if (first * second if operation is operator.mul else first + second) >= _INT64_LIMIT:
            raise Fallback("an integer is too large for int64")
    return operation(left, right)


def _magnitude(value: Any) -> int:
    if type(value) is int:
        return abs(value)
    return max(int(value[value.argmax()]), -int(value[value.argmin()]))


def _small(constant: Any) -> int:
    if type(constant) not in (int, np.int64) or abs(constant) > MAX_INDEX_CONSTANT:
        raise NotKnown("it computes with the index and something other than a small integer")
    return int(constant)


def constant_column(value: Any) -> Column:
    return objects((), value, lambda rows: [value] * len(rows))
