"""How kernels are compiled, and the few machine operations that Numba lacks.

Kernels take addresses and records, not arrays: that compiles several times faster.
"""

import hashlib
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

import numba
import numpy as np
import PIL
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from stoker.compat.generator import uniform_rounds_once
from stoker.compat.numba import by_address, kept_on_disk, obstacle

I8, I32, I64 = ir.IntType(8), ir.IntType(32), ir.IntType(64)
ARGUMENTS = types.CPointer(types.float64)
#: Why no kernel can run, if none can.
OBSTACLE = obstacle()
_OPTIONS = {"error_model": "numpy", "_nrt": False}
# Numba notices a change to a function's own file only, and not to the helpers that it calls.
_SOURCES = b"".join(f.read_bytes() for f in sorted(Path(__file__).parents[1].glob("*/*.py")))


def _processor() -> str:
    """Numba numbers its files in the order of saving, so two machines could swap theirs."""
    try:
        features = binding.get_host_cpu_features().flatten()
    except RuntimeError:
        features = ""
    chosen = numba.config.CPU_NAME, numba.config.CPU_FEATURES, numba.config.ENABLE_AVX
    return repr((binding.get_process_triple(), binding.get_host_cpu_name(), features, chosen))


UNIFORM_ROUNDS_ONCE = uniform_rounds_once()
_SETTING = f"{PIL.__version__} {numba.__version__} {_processor()} {UNIFORM_ROUNDS_ONCE}"
VERSION = hashlib.blake2b(_SOURCES + _SETTING.encode(), digest_size=6).hexdigest()


def helper(function: Callable[..., Any]) -> Any:
    """A function that only other compiled code calls."""
    return numba.njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, **_OPTIONS)(function)


def entry(*, nogil: bool) -> Callable[[Callable[..., Any]], Any]:
    """A function that Python calls. A short one keeps the GIL, as getting it back is slow."""
    compiler = numba.njit(nogil=nogil, no_cfunc_wrapper=True, **_OPTIONS)
    return lambda function: kept_on_disk(compiler(_versioned(function)), function)


class Routine:
    """A function that compiled code calls by its address, so it is compiled only if needed."""

    def __init__(self, function: Callable[..., Any], *parameters: Any) -> None:
        self._function, self._parameters = function, parameters

    def __repr__(self) -> str:
        return f"{self._function.__module__}.{self._function.__name__}"

    @cached_property
    def address(self) -> int:
        function = _versioned(self._function)
        self._compiled = by_address(function, self._parameters, _OPTIONS)
        kept_on_disk(self._compiled, function).compile()
        return self._compiled.address


def _versioned(function: Callable[..., Any]) -> Callable[..., Any]:
    function.__qualname__ = f"{function.__name__}_{VERSION}"
    return function


def record(*fields: str) -> np.dtype[np.void]:
    return np.dtype([(field, np.int64) for field in fields], align=True)


def _cast_to(target: Any) -> Any:
    @intrinsic
    def cast(typing: Any, address: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return builder.inttoptr(args[0], context.get_value_type(target))

        return target(types.int64), generate

    return cast


def record_at(dtype: np.dtype[np.void]) -> Any:
    """Make the function that gives the record of this type at an address."""
    return _cast_to(numba.from_dtype(dtype))


#: What lies at an address, as something to index.
bytes_at = _cast_to(types.CPointer(types.uint8))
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


def c_function(name: str, result: Any, *parameters: Any) -> Any:
    """A C function, linked by name. Pointers are passed as int64."""
    return types.ExternalFunction(name, result(*parameters))


POINTER, INT = types.int64, types.int32
malloc = c_function("malloc", POINTER, POINTER)
free = c_function("free", types.void, POINTER)
memmove = c_function("memmove", POINTER, POINTER, POINTER, POINTER)
memset = c_function("memset", POINTER, POINTER, INT, POINTER)
memchr = c_function("memchr", POINTER, POINTER, INT, POINTER)
