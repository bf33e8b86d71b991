"""Values that differ from sample to sample, each with a way to compute it for many rows at once.

Note [Examples]
A column's example is its value in row 0, computed by the very operation that the user wrote. It
gives the type, dtype and shape of every row's value. For arrays that holds by construction; for
the items of a list it is checked as they are read, and a batch that differs raises `Irregular`.
"""

import pathlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import repeat
from typing import Any

import numpy as np
import torch

from stoker.loader.plan import NotKnown, Rows

NUMBERS = frozenset({bool, int, float})
NUMPY_NUMBERS = frozenset(np.dtype(code).type for code in "?bhilqBHILQefd")
PATHS = frozenset({str, np.str_, type(pathlib.Path())})
ARRAYS = frozenset({torch.Tensor, np.ndarray, np.memmap})
#: Exact types whose values never change and whose operations run no user code.
SCALARS = NUMBERS | NUMPY_NUMBERS | PATHS | {bytes, type(None)}
CONTAINERS = frozenset({tuple, list, dict})

#: Many rows' arrays, stacked: an ndarray wherever NumPy can hold them, as its calls cost less.
Stack = Any


class Irregular(Exception):
    """A batch that the proof doesn't cover. It is fetched the ordinary way."""


@dataclass(frozen=True, eq=False)
class Varying:
    #: What it was computed from. Reading it raises wherever reading these would.
    inputs: tuple["Varying", ...]

    def lineage(self) -> Iterator["Varying"]:
        yield self
        for value in self.inputs:
            yield from value.lineage()


@dataclass(frozen=True, eq=False)
class Column(Varying):
    example: Any
    read: Callable[[Rows], Any]


@dataclass(frozen=True, eq=False)
class Items(Column):
    """Python objects, read as a sequence."""


@dataclass(frozen=True, eq=False)
class Index(Column):
    """The sample's key, or an integer that follows from it, read as `Rows`."""

    #: (scale, offset) if the value is `scale * row + offset`.
    line: tuple[int, int] | None = None


@dataclass(frozen=True, eq=False)
class Dense(Column):
    """Tensors, arrays or NumPy scalars of one shape and dtype, read as a `Stack`."""

    #: If each value is just `table[at]`, views are taken of the table and nothing is copied twice.
    table: Stack = None
    at: Index | None = None
    #: Whether the values were separate arrays, which may differ in shape.
    stacked: bool = False


def row_index(example: Any) -> Index:
    return Index((), example, _unchanged, line=(1, 0))


def _unchanged(rows: Rows) -> Rows:
    return rows


def example_of(value: Any) -> Any:
    if isinstance(value, Varying) and not isinstance(value, Column):
        raise NotKnown("an image or an open file is used in a way that stoker doesn't know")
    return value.example if isinstance(value, Column) else value


def varies(value: Any) -> bool:
    return issubclass(type(value), Varying)


def as_index(column: Any) -> Index:
    if isinstance(column, Index):
        return column
    example = example_of(column)
    if type(example) is int:
        return Index((column,), example, lambda rows: as_int64(column.read(rows)))
    if isinstance(column, Dense) and example.ndim == 0 and str(example.dtype).endswith(_INTEGERS):
        return Index((column,), example, lambda rows: as_numpy(column.read(rows)).astype(np.int64))
    raise NotKnown(f"a {type(example).__name__} that differs by sample is used as an index")


# Not uint8, which torch takes for a mask.
_INTEGERS = ("int64", "int32", "int16")


def as_int64(numbers: Sequence[int]) -> Rows:
    return np.fromiter(numbers, np.int64, len(numbers))


def as_numpy(stack: Stack) -> Any:
    return stack if type(stack) is np.ndarray else stack.cpu().numpy()


def as_tensor(stack: Stack) -> torch.Tensor:
    return torch.from_numpy(stack) if type(stack) is np.ndarray else stack


def not_negative(rows: Rows) -> Rows:
    if rows[rows.argmin()] < 0:  # A fifth of the time of `rows.min()`, on a batch's worth.
        raise Irregular("a negative index")
    return rows


def within(rows: Rows, length: int) -> Rows:
    if rows[rows.argmax()] >= length:
        raise Irregular("an index out of range")
    return not_negative(rows)


def objects(inputs: tuple[Varying, ...], example: Any, read: Callable[[Rows], Any]) -> Column:
    """A column of the objects that `read` lists, which are checked to be like the example."""
    kinds = {type(example)}
    if not kinds <= SCALARS | CONTAINERS | ARRAYS:
        raise NotKnown(f"it handles a {type(example).__name__} for each sample")

    def checked(rows: Rows) -> Any:
        values = read(rows)
        if set(map(type, values)) != kinds:
            raise Irregular("the samples differ in type")
        return values

    if kinds <= NUMPY_NUMBERS:
        return Dense(inputs, example, lambda rows: np.array(checked(rows), example.dtype))
    if kinds <= ARRAYS:
        check_array(example)
        return Dense(inputs, example, lambda rows: _stack(checked(rows), example), stacked=True)
    return Items(inputs, example, checked)


def _stack(arrays: Sequence[Any], example: Any) -> Stack:
    if {array.dtype for array in arrays} != {example.dtype}:
        raise Irregular("the samples differ in dtype")
    stack = torch.stack(arrays) if type(example) is torch.Tensor else np.array(arrays)  # type: ignore[arg-type]
    if stack.shape[1:] != example.shape:
        raise Irregular("the samples differ in shape")
    return stack


def check_array(array: Any) -> None:
    if type(array) is not torch.Tensor:
        if array.dtype.kind not in "biufc" or not array.dtype.isnative:
            raise NotKnown(f"it handles an array of dtype {array.dtype}")
    elif array.requires_grad:
        raise NotKnown("a tensor requires gradients")
    elif array.layout != torch.strided or array.is_nested or array.is_quantized:
        raise NotKnown("a tensor is sparse, nested or quantized")


def each(function: Callable[..., Any], *arguments: Any) -> Column:
    """Call a pure function for each sample. This is for cheap work, on labels and paths."""
    readers = [_listed(argument) for argument in arguments]
    return objects(
        tuple(filter(varies, arguments)),
        function(*map(example_of, arguments)),
        lambda rows: list(map(function, *[read(rows) for read in readers])),
    )


def _listed(value: Any) -> Callable[[Rows], Any]:
    if not varies(value):
        return lambda rows: repeat(value, len(rows))
    if isinstance(value, Items):
        return value.read
    kind = type(example_of(value))
    if kind is int:
        return lambda rows: value.read(rows).tolist()
    if kind in NUMPY_NUMBERS:
        return lambda rows: list(map(kind, as_numpy(value.read(rows))))
    raise NotKnown("an array is handled one sample at a time")
