"""Turns a function that writes instructions into a kernel that Python can call."""

import ctypes
from collections.abc import Callable
from functools import cache, partial
from inspect import Parameter, signature
from pathlib import Path
from typing import Any

from llvmlite import ir
from xxhash import xxh3_64_hexdigest

from stoker.adapters.cv2.kernels.code import I64, Value
from stoker.fallback import need
from stoker.transforms.compiler import machine_code

#: Without these the kernels are slower than OpenCV, which has other arithmetic on other processors.
_NEEDED = {"avx2", "fma"}
_VERSION = xxh3_64_hexdigest(
    b"".join(map(Path.read_bytes, sorted(Path(__file__).parent.glob("*.py"))))
)


@cache
def features() -> frozenset[str]:
    """The processor's, by LLVM's names."""
    *_, listed = machine_code.processor()
    return frozenset(each[1:] for each in listed.split(",") if each.startswith("+"))


@cache
def compiled(write: Callable[..., None], **constants: Any) -> Callable[..., None]:
    """`write` gives the instructions. It gets each positional parameter as a 64-bit integer."""
    need(features() >= _NEEDED, "the processor has no AVX2")
    parameters = signature(write).parameters.values()
    count = sum(each.kind is not Parameter.KEYWORD_ONLY for each in parameters)
    text = partial(_instructions, partial(write, **constants), count)
    name, version = f"{write.__module__}.{write.__name__}", f"{_VERSION} {constants}"
    address = machine_code.address_of_kernel(name, version, text)
    return ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * count)(address)


def _instructions(write: Callable[..., None], count: int) -> str:
    module = ir.Module()
    module.triple, *_ = machine_code.processor()
    kind = ir.FunctionType(ir.VoidType(), [I64] * count)
    function = ir.Function(module, kind, machine_code.ENTRY)
    builder = ir.IRBuilder(function.append_basic_block())
    write(*(Value(builder, argument) for argument in function.args))
    builder.ret_void()
    return str(module)
