"""Compiles a Python function to LLVM's IR, with Numba."""

from typing import Any

import numba
import numpy as np
from llvmlite import binding
from numba import float32, float64, int32, types

from stoker.compat.numba import c_wrapper, symbol_of
from stoker.transforms.compiler.deferred import resolved

__all__ = ["external", "float32", "float64", "helper", "int32", "ir_of"]

_TYPES = {
    "int32": types.int32,
    "int64": types.int64,
    "void": types.void,
    "doubles": types.CPointer(types.float64),
}


def helper(function: Any) -> Any:
    options = {"error_model": "numpy", "_nrt": False}
    return numba.njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, **options)(resolved(function))


def external(name: str, result: str, *parameters: str) -> Any:
    return types.ExternalFunction(name, _type(result)(*map(_type, parameters)))


def ir_of(name: str, function: Any, result: str, *parameters: Any) -> str:
    """A module in which C can call the function by this name."""
    compiled, signature = helper(function), _type(result)(*map(_type, parameters))
    compiled.compile(signature)
    text, symbol = compiled.inspect_llvm(signature.args), symbol_of(compiled, signature.args)
    own = binding.parse_assembly(text).get_function(symbol)
    return text + c_wrapper(name, symbol, [str(each.type) for each in own.arguments])


def _type(kind: Any) -> Any:
    return numba.from_dtype(kind) if isinstance(kind, np.dtype) else _TYPES[kind]
