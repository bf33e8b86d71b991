"""Values that differ from sample to sample, each with a way to compute it for many rows at once.

Note [Examples]
A column's example is its value in row 0, computed by the very operation that the user wrote. It
gives the type, dtype and shape of every row's value. For arrays that holds by construction; for
the items of a list it is checked as they are read, and a batch that differs raises `Fallback`.
"""

import pathlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import repeat
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from stoker import machine
from stoker.fallback import Fallback, NotKnown
from stoker.reading import Rows

NUMBERS = frozenset({bool, int, float})
NUMPY_NUMBERS = frozenset(np.dtype(code).type for code in "?bhilqBHILQefd")
PATHS = frozenset({str, np.str_, type(pathlib.Path())})
ARRAYS = frozenset({torch.Tensor, np.ndarray, np.memmap})
#: Exact types whose values never change and whose operations run no user code.
SCALARS = NUMBERS | NUMPY_NUMBERS | PATHS | {bytes, type(None)}
CONTAINERS = frozenset({tuple, list, dict})
#: The most elements in an array whose values are compared before each batch.
SMALL_ARRAY = 1024

#: Many rows' arrays, stacked: an ndarray wherever NumPy can hold them, as its calls cost less.
Stack = Any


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
    #: Writes some rows' values into an ndarray of their dtype, with no array in between.
    into: Callable[[Rows, Any], None] | None = None
    #: If each value is just a cast of a table's row, the column of those rows.
    uncast: "Dense | None" = None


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
    try:
        return np.fromiter(numbers, np.int64, len(numbers))
    except OverflowError:
        raise Fallback("an integer is too large for int64") from None


def numpy_view(tensor: torch.Tensor) -> Any:
    """The tensor's memory as it is now, or None if NumPy can't hold it. See Note [Guards].

    Not by `.numpy()`, after which the tensor could never be resized.
    """
    if not tensor.is_cpu or tensor.is_conj() or tensor.is_neg() or not tensor.numel():
        return None
    try:
        dtype = torch.empty(0, dtype=tensor.dtype, device="cpu").numpy().dtype
    except TypeError:
        return None
    interface = {
        "shape": tuple(tensor.shape),
        "strides": tuple(step * tensor.itemsize for step in tensor.stride()),
        "typestr": dtype.str,
        "data": (tensor.data_ptr(), False),
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=tensor.detach()))


def is_private(array: Any) -> bool:
    """Whether only this process can write to an array's memory."""
    while isinstance(array, np.ndarray) and array.base is not None:
        array = array.base
    if isinstance(array, torch.Tensor):
        if not array.is_cpu or array.is_shared():
            return False
        # One that can't be resized may have been built on a mapping.
        return array.untyped_storage().resizable() or not machine.is_shared(array.data_ptr())
    return isinstance(array, np.ndarray | bytes | bytearray)


def folded(operation: Callable[..., Any], *inputs: Any) -> Any:
    """An operation on values that are the same for all samples, done once. See Note [Guards]."""
    result = operation(*inputs)
    for value in inputs:
        is_large = type(value) in ARRAYS and np.prod(value.shape) > SMALL_ARRAY
        if is_large and not _is_view(result, value):
            raise NotKnown("it computes with a large array that is the same for all samples")
    return result


def _is_view(result: Any, array: Any) -> bool:
    if type(result) not in ARRAYS:
        return False
    first, second = (numpy_view(a) if type(a) is torch.Tensor else a for a in (result, array))
    return first is not None and second is not None and np.may_share_memory(first, second)


def as_numpy(stack: Stack) -> Any:
    return stack if type(stack) is np.ndarray else stack.cpu().numpy()


def as_tensor(stack: Stack) -> torch.Tensor:
    return torch.from_numpy(stack) if type(stack) is np.ndarray else stack


def not_negative(rows: Rows) -> Rows:
    if rows[rows.argmin()] < 0:  # A fifth of the time of `rows.min()`, on a batch's worth.
        raise Fallback("a negative index")
    return rows


def within(rows: Rows, length: int) -> Rows:
    if rows[rows.argmax()] >= length:
        raise Fallback("an index out of range")
    return not_negative(rows)


def objects(inputs: tuple[Varying, ...], example: Any, read: Callable[[Rows], Any]) -> Column:
    """A column of the objects that `read` lists, which are checked to be like the example."""
    kinds = {type(example)}
    if not kinds <= SCALARS | CONTAINERS | ARRAYS:
        raise NotKnown(f"it handles a {type(example).__name__} for each sample")

    def checked(rows: Rows) -> Any:
        values = read(rows)
        if set(map(type, values)) != kinds:
            raise Fallback("the samples differ in type")
        return values

    if kinds <= NUMPY_NUMBERS:
        return Dense(inputs, example, lambda rows: np.array(checked(rows), example.dtype))
    if kinds <= ARRAYS:
        check_array(example)
        return Dense(inputs, example, lambda rows: _stack(checked(rows), example), stacked=True)
    return Items(inputs, example, checked)


def _stack(arrays: Sequence[Any], example: Any) -> Stack:
    if {array.dtype for array in arrays} != {example.dtype}:
        raise Fallback("the samples differ in dtype")
    if {array.shape for array in arrays} != {example.shape}:
        raise Fallback("the samples differ in shape")
    if type(example) is not torch.Tensor:
        return np.array(arrays)
    if any(array.device != example.device or array.requires_grad for array in arrays):
        raise Fallback("the samples differ in device, or require gradients")
    return torch.stack(arrays)  # type: ignore[arg-type]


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
