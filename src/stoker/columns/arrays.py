"""Indexing, views, casts and arithmetic on each sample's array, done for a batch at once."""

import operator
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view

from stoker.columns import direct
from stoker.columns.values import (
    ARRAYS,
    NUMBERS,
    NUMPY_NUMBERS,
    Column,
    Dense,
    Index,
    Stack,
    Varying,
    as_index,
    as_numpy,
    as_tensor,
    check_array,
    example_of,
    not_negative,
    numpy_view,
    varies,
    within,
)
from stoker.fallback import Fallback, NotKnown
from stoker.reading import Rows

ARITHMETIC = (operator.add, operator.sub, operator.mul, operator.truediv)


def table_of(array: Any) -> Stack:
    """A view of a dataset's array, in NumPy if that can hold it."""
    check_array(array)
    if type(array) is not torch.Tensor:
        return np.asarray(array)
    view = numpy_view(array)
    return array if view is None else view


def gather(inputs: tuple[Varying, ...], example: Any, table: Stack, at: Index) -> Dense:
    take, rows_of = _taker(table), at.read
    read = take if at.line == (1, 0) else lambda rows: take(rows_of(rows))
    return Dense(inputs, example, read, table, at)


def _taker(table: Stack) -> Callable[[Rows], Stack]:
    if type(table) is not np.ndarray:
        # On a GPU an index out of range would end the process, so it is checked here.
        return lambda rows: table[torch.from_numpy(within(rows, len(table)).copy())]
    if table.flags.c_contiguous and table.flags.aligned:
        return lambda rows: table.take(rows, 0)
    return table.__getitem__  # `take` would first copy the whole table.


def window(array: Any, start: Column, stop: Column) -> Dense:
    """`array[start:stop]`, for windows of one length."""
    first, last = as_index(start), as_index(stop)
    example, length = array[first.example : last.example], int(last.example - first.example)
    if length < 1 or len(example) != length:
        raise NotKnown("the first sample's window is cut short")
    table = table_of(array)
    if type(table) is np.ndarray:
        windows: Stack = np.moveaxis(sliding_window_view(table, length, axis=0), -1, 1)
    else:
        windows = table.unfold(0, length, 1).movedim(-1, 1)
    if first.line and last.line:
        if first.line[0] != last.line[0]:
            raise NotKnown("the windows differ in length")
        if min(first.line) >= 0:
            return gather((first, last), example, windows, first)

    def starts(rows: Rows) -> Rows:
        found = first.read(rows)
        if (last.read(rows) - found != length).any():
            raise Fallback("the windows differ in length")
        return not_negative(found)

    at = Index((first, last), first.example, starts)
    return gather((at,), example, windows, at)


def _view(column: Dense, example: Any, view: Callable[[Stack], Stack]) -> Dense:
    if column.at is not None:
        return gather((column,), example, view(column.table), column.at)
    if column.uncast is not None:  # The view is taken first, so that no more is cast than is used.
        rows = _view(column.uncast, None, view)
        return replace(_cast(rows, example), inputs=(column,))
    return Dense((column,), example, lambda rows: view(column.read(rows)), stacked=column.stacked)


def sliced(column: Dense, key: tuple[Any, ...]) -> Dense:
    """`value[key]`, where the key has only integers, slices, None and an ellipsis."""
    if column.stacked:
        raise NotKnown("it slices arrays that may differ in shape")
    example, whole = column.example[key], (slice(None), *key)
    if type(column.example) is torch.Tensor:
        return _view(column, example, lambda stack: stack[whole])
    if column.example.dtype == object and type(example) is not np.ndarray:
        raise NotKnown("it takes an item from an array of objects")
    return _view(column, example, lambda stack: as_numpy(stack)[whole])


def reshaped(column: Dense, operation: Callable[[Any], Any]) -> Dense:
    """An operation that keeps the elements in order."""
    example = operation(column.example)
    if example.dtype != column.example.dtype:
        raise NotKnown("it views an array as another dtype")

    def reshape(stack: Stack) -> Stack:
        return stack.reshape(len(stack), *example.shape)

    if type(column.table) is np.ndarray and column.table[0].flags.c_contiguous:
        return _view(column, example, reshape)
    return Dense((column,), example, lambda r: reshape(column.read(r)), stacked=column.stacked)


def permuted(column: Dense, operation: Callable[[Any], Any]) -> Dense:
    """An operation that reorders the axes. A probe whose sizes name its axes shows how."""
    sizes = tuple(range(1, column.example.ndim + 1))
    probe = torch.empty(sizes) if type(column.example) is torch.Tensor else np.empty(sizes)
    axes = (0, *operation(probe).shape)
    return _view(
        column,
        operation(column.example),
        lambda stack: stack.transpose(axes) if type(stack) is np.ndarray else stack.permute(axes),
    )


def converted(column: Dense, operation: Callable[[Any], Any]) -> Dense:
    """An operation that keeps the shape and the values, up to a cast."""
    before, example = column.example, operation(column.example)
    if example.shape != before.shape or _device_of(example) != _device_of(before):
        raise NotKnown("a conversion changes the shape or the device")
    if type(example) in ARRAYS:
        check_array(example)
    if str(example.dtype).removeprefix("torch.") == str(before.dtype).removeprefix("torch."):
        return replace(_view(column, example, lambda stack: stack), into=column.into)
    return _cast(column, example)


def _cast(column: Dense, example: Any) -> Dense:
    cast, into = _caster(example.dtype), direct.cast(column, example.dtype)
    result = Dense((column,), example, lambda r: cast(column.read(r)), stacked=column.stacked)
    return replace(result, into=into, uncast=column) if into else result


def reduced(column: Dense, name: str, options: dict[str, Any]) -> Dense:
    """A method such as `mean`, over one axis of each sample or over all."""
    before, options = column.example, dict(options)
    example = getattr(before, name)(**options)
    in_torch = type(before) is torch.Tensor
    axis = options.pop("dim" if in_torch else "axis", None)
    is_wide = str(before.dtype).removeprefix("torch.") in ("float32", "float64", "int64", "uint8")
    if not (is_wide and before.ndim) or isinstance(example, tuple) or type(axis) is tuple:
        raise NotKnown(f"it calls .{name}() in a way that stoker doesn't know")
    method = {"min": "amin", "max": "amax"}.get(name, name) if in_torch else name
    axes = tuple(range(1, before.ndim + 1)) if axis is None else axis % before.ndim + 1

    # Sums must round as the sample's do: `(x - x.mean()) / x.std()` of a flat one is all rounding.
    rounds = in_torch and before.is_floating_point() and method == name
    strides = _strides_like(before) if rounds and not before.is_contiguous() else None
    is_two_pass = rounds and name == "std" and example.numel() == 1 and before.is_cpu

    def read(rows: Rows) -> Stack:
        stack = as_tensor(column.read(rows)) if in_torch else as_numpy(column.read(rows))
        if strides:
            stack = stack.new_empty_strided(stack.shape, strides).copy_(stack)
        if is_two_pass:  # As torch computes a lone deviation: in doubles, about the rounded mean.
            squares = (stack.double() - stack.mean(axes, keepdim=True)).square_()
            return squares.sum(axes, **options).div_(before.numel() - 1).sqrt_().to(stack.dtype)
        return getattr(stack, method)(axes, **options)

    return Dense((column,), example, read, stacked=column.stacked)


def _strides_like(sample: torch.Tensor) -> list[int]:
    """For a stack of such samples. Their axes keep their order, and a gap shrinks to one item."""
    strides, span, end = [1] * sample.ndim, 1, 1
    for axis in sorted(range(sample.ndim), key=sample.stride):
        if (size := sample.shape[axis]) > 1:
            strides[axis] = span + (sample.stride(axis) != end)
            span, end = strides[axis] * size, sample.stride(axis) * size
    return [span, *strides]


def mapped(column: Dense, operation: Callable[[Any], Any]) -> Dense:
    """A function of each element alone."""
    example, in_torch = operation(column.example), type(column.example) is torch.Tensor
    if (type(example) is torch.Tensor) != in_torch or example.shape != column.example.shape:
        raise NotKnown("a function of each element changes the array's kind or shape")
    as_own = as_tensor if in_torch else as_numpy
    return Dense(
        (column,), example, lambda r: operation(as_own(column.read(r))), stacked=column.stacked
    )


def joined(function: Any, columns: list[Dense], axis: int) -> Dense:
    """`cat`, `concatenate` or `stack`, of torch or of NumPy."""
    example = function([column.example for column in columns], axis)
    in_torch = type(example) is torch.Tensor
    if any(c.stacked or (type(c.example) is torch.Tensor) != in_torch for c in columns):
        raise NotKnown("it joins arrays that may differ in shape, or tensors with arrays")
    as_own, axis, cast = (
        as_tensor if in_torch else as_numpy,
        axis % example.ndim,
        _caster(example.dtype),
    )
    return Dense(
        tuple(columns),
        example,
        lambda rows: function([as_own(cast(c.read(rows))) for c in columns], axis + 1),
    )


def _device_of(array: Any) -> str:
    return str(array.device) if type(array) is torch.Tensor else "cpu"


def _caster(dtype: Any) -> Callable[[Stack], Stack]:
    if not isinstance(dtype, torch.dtype):
        return lambda stack: as_numpy(stack).astype(dtype, copy=False)
    twin = direct.COMMON_DTYPES.get(dtype)

    def cast(stack: Stack) -> Stack:
        if twin and type(stack) is np.ndarray and (stack.dtype.kind in "biu" or twin != np.int64):
            return stack.astype(twin, copy=False)
        return as_tensor(stack).to(dtype)

    return cast


def combined(operation: Callable[[Any, Any], Any], left: Any, right: Any) -> Dense:
    """Arithmetic, element by element, with at least one dense side."""
    example = operation(example_of(left), example_of(right))
    dtype = str(example.dtype).removeprefix("torch.")
    if operation not in ARITHMETIC or dtype in ("bool", "float16", "bfloat16"):
        raise NotKnown(f"it computes {operation.__name__} on arrays of {dtype}")
    first, second = _operand(left, example), _operand(right, example)
    inputs = tuple(filter(varies, (left, right)))
    stacked = any(column.stacked for column in inputs)
    into = direct.arithmetic(operation, (left, right), (first, second), example)
    return Dense(
        inputs, example, lambda r: operation(first(r), second(r)), stacked=stacked, into=into
    )


def _operand(value: Any, result: Any) -> Callable[[Rows], Any]:
    """One side, in the result's dtype: a scalar's say in the dtype is not that of a batch."""
    if type(value) in NUMBERS:
        return lambda rows: value
    in_torch, kind = type(result) is torch.Tensor, type(example_of(value))
    if (kind is torch.Tensor) != in_torch or kind not in ARRAYS | NUMPY_NUMBERS:
        raise NotKnown("its arithmetic mixes tensors, arrays or numbers that differ by sample")
    if not varies(value):
        check_array(value)
        return lambda rows: value.to(result.dtype) if in_torch else value.astype(result.dtype)
    if not isinstance(value, Dense):
        raise NotKnown("it computes with the index and an array")
    cast = _caster(result.dtype)
    aligned = (slice(None), *[None] * (result.ndim - value.example.ndim))
    if in_torch:
        return lambda rows: as_tensor(cast(value.read(rows))[aligned])
    return lambda rows: cast(value.read(rows))[aligned]
