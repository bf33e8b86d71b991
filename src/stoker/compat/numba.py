"""The private names of Numba: a compiled function's symbol, and how it is called.

If they change, no kernel compiles, and the loader warns and goes the ordinary way.
"""

import builtins
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_programs_print = builtins.print


def print(*args: Any, **kwargs: Any) -> None:
    """Stands for the program's own `print`, under a name that Numba can look up."""
    _programs_print(*args, **kwargs)


@contextmanager
def importable() -> Iterator[None]:
    """Numba's import fails unless `print` is found by its own module and name.

    Many distributed scripts replace it with a closure, so that only one rank prints.
    """
    global _programs_print
    if (own := builtins.print) is print or type(own) is type(len):
        yield
        return
    _programs_print, builtins.print = own, print
    try:
        yield
    finally:
        if builtins.print is print:
            builtins.print = own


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
