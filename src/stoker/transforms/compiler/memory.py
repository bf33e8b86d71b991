"""The few machine operations that Numba lacks."""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

I8, I32, I64 = ir.IntType(8), ir.IntType(32), ir.IntType(64)
ARGUMENTS = types.CPointer(types.float64)


def _cast_to(target: Any) -> Any:
    @intrinsic
    def cast(typing: Any, address: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return builder.inttoptr(args[0], context.get_value_type(target))

        return target(types.int64), generate

    return cast


def cast_to_record(dtype: np.dtype[np.void]) -> Any:
    return _cast_to(numba.from_dtype(dtype))


#: What lies at an address, as something to index.
bytes_at = _cast_to(types.CPointer(types.uint8))
int16s_at = _cast_to(types.CPointer(types.int16))
int32s_at = _cast_to(types.CPointer(types.int32))
int64s_at = _cast_to(types.CPointer(types.int64))
floats_at = _cast_to(types.CPointer(types.float32))
doubles_at = _cast_to(ARGUMENTS)


@intrinsic
def put(typing: Any, address: Any, numbers: Any) -> Any:
    """Write a tuple of numbers at an address, as doubles."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        start = builder.inttoptr(args[0], ir.DoubleType().as_pointer())
        for index, value in enumerate(cgutils.unpack_tuple(builder, args[1])):
            double = context.cast(builder, value, numbers[index], types.float64)
            builder.store(double, builder.gep(start, [I64(index)]))

    return types.void(types.int64, numbers), generate


@intrinsic
def call(typing: Any, address: Any, first: Any, second: Any) -> Any:
    """Call a `Routine` of two parameters."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        kind = ir.FunctionType(ir.VoidType(), [args[1].type, args[2].type])
        builder.call(builder.inttoptr(args[0], kind.as_pointer()), args[1:])

    return types.void(types.int64, first, second), generate


@intrinsic
def claim(typing: Any, counter: Any) -> Any:
    """Take the next number from a counter that threads share."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = builder.inttoptr(args[0], I64.as_pointer())
        return builder.atomic_rmw("add", pointer, I64(1), "monotonic")

    return types.int64(types.int64), generate


@intrinsic
def setjmp(typing: Any, buffer: Any) -> Any:
    """Unlike an external function, it is known to return twice."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        function = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(I32, [I64]), "_setjmp"
        )
        function.attributes.add("returns_twice")
        return builder.call(function, args)

    return types.int32(types.int64), generate
