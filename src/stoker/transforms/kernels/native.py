"""How kernels are declared. Any other name here is an intrinsic of `compiler.memory`.

Kernels take addresses and records, not arrays: that compiles several times faster.
"""

import ctypes
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import PIL
from xxhash import xxh3_64_hexdigest

from stoker.compat.generator import uniform_rounds_once
from stoker.compat.numba import importable
from stoker.computed_once import computed_once
from stoker.transforms.compiler import machine_code
from stoker.transforms.compiler.deferred import Deferred, names_of

#: The types of parameters, beside records. A pointer is passed as an int64.
POINTER, INT, VOID, ARGUMENTS = "int64", "int32", "void", "doubles"
#: Why no kernel can run, if none can.
OBSTACLE = "" if os.environ.get("NUMBA_DISABLE_JIT", "0") == "0" else "NUMBA_DISABLE_JIT is set"
UNIFORM_ROUNDS_ONCE = uniform_rounds_once()
_PACKAGE = Path(__file__).parents[2]
#: All that a kernel can take a helper or a constant from, but for its own file.
_FILES = [
    *_PACKAGE.glob("transforms/*/*.py"),
    *(_PACKAGE / f"compat/{name}.py" for name in ("generator", "numba", "rounding")),
]
_SOURCES = b"".join(file.read_bytes() for file in sorted(_FILES))
_SETTING = f"{PIL.__version__} {machine_code.processor()} {UNIFORM_ROUNDS_ONCE}"
VERSION = xxh3_64_hexdigest(_SOURCES + _SETTING.encode())

float32: Any = Deferred("building", "float32")
float64: Any = Deferred("building", "float64")
int32: Any = Deferred("building", "int32")
__getattr__ = names_of("memory")


def helper(function: Callable[..., Any]) -> Any:
    """A function that only other compiled code calls."""
    return Deferred("building", "helper", function)


class Routine:
    """A function that is called by its address, so it is compiled or loaded only if needed."""

    def __init__(self, function: Any, *parameters: Any, result: str = VOID) -> None:
        self._function, self._signature = function, (result, *parameters)

    def __repr__(self) -> str:
        return f"{self._function.__module__}.{self._function.__name__}"

    @computed_once
    def address(self) -> int:
        own_file = xxh3_64_hexdigest(Path(self._function.__code__.co_filename).read_bytes())
        return machine_code.address_of_kernel(repr(self), VERSION + own_file, self._ir)

    def _ir(self) -> str:
        text = Deferred("building", "ir_of", machine_code.ENTRY, self._function, *self._signature)
        with importable():
            return text.value


class _Entry:
    def __init__(self, function: Any, nogil: bool) -> None:
        self._count, self._nogil = function.__code__.co_argcount, nogil
        self._routine = Routine(function, *[POINTER] * self._count, result=POINTER)

    def __call__(self, *numbers: int) -> int:
        return self._call(*numbers)

    @computed_once
    def _call(self) -> Callable[..., int]:
        kind = ctypes.CFUNCTYPE if self._nogil else ctypes.PYFUNCTYPE
        return kind(ctypes.c_int64, *[ctypes.c_int64] * self._count)(self._routine.address)


def entry(*, nogil: bool) -> Callable[[Callable[..., Any]], Callable[..., int]]:
    """A function of integers for Python. A short one keeps the GIL, which is slow to regain."""
    return lambda function: _Entry(function, nogil)


def record(*fields: str) -> np.dtype[np.void]:
    return np.dtype([(field, np.int64) for field in fields], align=True)


def record_at(dtype: np.dtype[np.void]) -> Any:
    """Make the function that gives the record of this type at an address."""
    return Deferred("memory", "cast_to_record", dtype)


def c_function(name: str, result: str, *parameters: str) -> Any:
    """A C function, linked by name."""
    return Deferred("building", "external", name, result, *parameters)


malloc = c_function("malloc", POINTER, POINTER)
free = c_function("free", VOID, POINTER)
memmove = c_function("memmove", POINTER, POINTER, POINTER, POINTER)
memset = c_function("memset", POINTER, POINTER, INT, POINTER)
memchr = c_function("memchr", POINTER, POINTER, INT, POINTER)
