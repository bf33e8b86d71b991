"""The private names of Numba: a compiled function's symbol, and how it is called.

If they change, no kernel compiles, and the loader warns and goes the ordinary way.
"""

from typing import Any


def symbol_of(compiled: Any, parameters: tuple[Any, ...]) -> str:
    return compiled.overloads[parameters].fndesc.mangled_name


def c_wrapper(name: str, symbol: str, kinds: list[str]) -> str:
    """LLVM's IR for a C function that calls the symbol, whose parameters have these types.

    Numba's functions first take a place for their result and one for an exception, and return a
    status. Kernels raise nothing. Numba's own wrapper would need its runtime to report that.
    """
    result, error, *own = kinds
    if not all(kind == "ptr" or kind.endswith("*") for kind in (result, error)):
        raise TypeError(f"Numba's calling convention has changed: {kinds}")
    parameters = [f"{kind} %p{number}" for number, kind in enumerate(own)]
    arguments = ", ".join([f"{result} %result", f"{error} %error", *parameters])
    return f"""
define i64 @{name}({", ".join(parameters)}) {{
  %first = alloca i64
  %second = alloca i64
  %result = bitcast i64* %first to {result}
  %error = bitcast i64* %second to {error}
  %status = call i32 @"{symbol}"({arguments})
  %value = load i64, i64* %first
  ret i64 %value
}}
"""
