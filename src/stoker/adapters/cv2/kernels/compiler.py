"""Compiles a kernel for this processor, or loads it from an earlier run. Forked workers inherit it."""

import ctypes
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from inspect import Parameter, signature
from pathlib import Path
from typing import Any

import llvmlite
from llvmlite import binding, ir
from xxhash import xxh3_128_digest, xxh3_128_hexdigest

from stoker.adapters.cv2.kernels.code import I64, Value
from stoker.fallback import need

#: Without these the kernels are slower than OpenCV, which has other arithmetic on other processors.
_NEEDED = {"avx2", "fma"}
#: Where Python and Numba keep their compiled code too.
_FOLDER = Path(__file__).with_name("__pycache__")
_SOURCES = b"".join(file.read_bytes() for file in sorted(_FOLDER.parent.glob("*.py")))
_DIGEST_BYTES = 16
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
    identity = write.__module__, write.__name__, constants, sorted(features()), llvmlite.__version__
    name, machine = xxh3_128_hexdigest(repr(identity).encode() + _SOURCES), _machine()
    if (code := _saved(name)) is None:
        module = binding.parse_assembly(_instructions(partial(write, **constants), count))
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        _save(name, code := machine.emit_object(module))
    return ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * count)(_loaded(code, machine))


def _instructions(write: Callable[..., None], count: int) -> str:
    module = ir.Module()
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), [I64] * count), "kernel")
    builder = ir.IRBuilder(function.append_basic_block())
    write(*(Value(builder, argument) for argument in function.args))
    builder.ret_void()
    return str(module)


def _loaded(code: bytes, machine: Any) -> int:
    engine = binding.create_mcjit_compiler(binding.parse_assembly(""), machine)
    engine.add_object_file(binding.ObjectFileRef.from_data(code))
    engine.finalize_object()
    _engines.append(engine)
    return engine.get_function_address("kernel")


def _machine() -> Any:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    # The processor's name would turn on features that a virtual machine may have hidden.
    return binding.Target.from_triple(binding.get_process_triple()).create_target_machine(
        cpu="x86-64", features=",".join(f"+{each}" for each in sorted(features())), jit=True
    )


def _saved(name: str) -> bytes | None:
    """None unless it is whole, as another process may be writing it."""
    with suppress(OSError):
        content = (_FOLDER / f"{name}.{sys.platform}").read_bytes()
        code = content[_DIGEST_BYTES:]
        return code if content[:_DIGEST_BYTES] == xxh3_128_digest(code) else None
    return None


def _save(name: str, code: bytes) -> None:
    with suppress(OSError):  # It is then compiled in each run, which takes about 20 ms.
        _FOLDER.mkdir(exist_ok=True)
        (_FOLDER / f"{name}.{sys.platform}").write_bytes(xxh3_128_digest(code) + code)
