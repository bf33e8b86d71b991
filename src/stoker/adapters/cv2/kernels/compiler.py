"""Compiles a kernel for this processor, in memory. Forked workers inherit it."""

import ctypes
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from inspect import Parameter, signature
from typing import Any

from llvmlite import binding, ir

from stoker.adapters.cv2.kernels.code import I64, Value
from stoker.fallback import need

#: Without these the kernels are slower than OpenCV, which has other arithmetic on other processors.
_NEEDED = {"avx2", "fma"}
#: Each owns a kernel's memory.
_engines: list[Any] = []


@cache
def features() -> frozenset[str]:
    """The processor's, by LLVM's names."""
    known: dict[str, bool] = {}
    with suppress(RuntimeError):
        known = binding.get_host_cpu_features()
    return frozenset(filter(known.get, known))


@cache
def compiled(write: Callable[..., None], **constants: Any) -> Callable[..., None]:
    """`write` gives the instructions. It gets each positional parameter as a 64-bit integer."""
    need(features() >= _NEEDED, "the processor has no AVX2")
    parameters = signature(write).parameters.values()
    count = sum(each.kind is not Parameter.KEYWORD_ONLY for each in parameters)
    module = ir.Module()
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), [I64] * count), "kernel")
    builder = ir.IRBuilder(function.append_basic_block())
    write(*(Value(builder, argument) for argument in function.args), **constants)
    builder.ret_void()
    address = _machine_code(str(module))
    return ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * count)(address)


def _machine_code(text: str) -> int:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    # The processor's name would turn on features that a virtual machine may have hidden.
    machine = binding.Target.from_triple(binding.get_process_triple()).create_target_machine(
        cpu="x86-64", features=",".join(f"+{each}" for each in sorted(features())), jit=True
    )
    context = binding.create_context()
    engine = binding.create_mcjit_compiler(binding.parse_assembly(text, context), machine)
    engine.finalize_object()
    _engines.append((engine, context))
    return engine.get_function_address("kernel")
