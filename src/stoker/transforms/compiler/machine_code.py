"""Machine code for this processor: made from LLVM's IR, kept on disk, and loaded."""

import ctypes
import os
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import platformdirs
from llvmlite import binding
from xxhash import xxh3_64_hexdigest, xxh3_128_digest

#: The name of the one function that each module exports.
ENTRY = "stoker_kernel"
_CHECKSUM_BYTES = 16
#: Each owns a kernel's memory.
_engines: list[Any] = []


@cache
def processor() -> tuple[str, str, str]:
    """LLVM's triple, name and features. Numba's variables choose others, as they do for Numba."""
    name, features = os.environ.get("NUMBA_CPU_NAME"), os.environ.get("NUMBA_CPU_FEATURES")
    if features is None:
        features = ""
        if name != "generic":
            with suppress(RuntimeError):
                features = binding.get_host_cpu_features().flatten()
    return binding.get_process_triple(), name or binding.get_host_cpu_name(), features


def address_of_kernel(name: str, version: str, make_ir: Callable[[], str]) -> int:
    """`make_ir` is called unless the disk has this version. Its module defines `ENTRY`."""
    file = f"{name}-{xxh3_64_hexdigest(repr((version, processor())).encode())}.kernel"
    if (code := _saved(file)) is None:
        _save(file, code := _compiled(make_ir()))
    context = binding.create_context()
    engine = binding.create_mcjit_compiler(binding.parse_assembly("", context), _machine())
    engine.add_object_file(binding.ObjectFileRef.from_data(code))
    engine.finalize_object()
    _engines.append((engine, context))
    return engine.get_function_address(ENTRY)


def _machine() -> Any:
    """A new one each time, as an engine owns its own."""
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    triple, name, features = processor()
    reloc = "static" if triple.startswith("x86") else "pic" if "powerpc" in triple else "default"
    return binding.Target.from_triple(triple).create_target_machine(
        name, features, opt=3, reloc=reloc, codemodel="jitdefault", jit=True
    )


def _compiled(text: str) -> bytes:
    module = binding.parse_assembly(text, binding.create_context())
    module.verify()
    libc = ctypes.CDLL("ucrtbase" if os.name == "nt" else None)
    for name in (each.name for each in module.functions if each.is_declaration):
        # LLVM ends the process over a name that it can't find. Numba's own are gone in a later run.
        if not (name.startswith(("llvm.", "stoker_")) or hasattr(libc, name)):
            raise TypeError(f"a kernel calls {name}, which is not in the C library")
    return _machine().emit_object(module)


def _folders() -> list[Path]:
    if chosen := os.environ.get("NUMBA_CACHE_DIR"):
        return [Path(chosen, "stoker")]
    return [
        Path(__file__).with_name("__pycache__"),
        platformdirs.user_cache_path("stoker") / "kernels",
    ]


def _saved(file: str) -> bytes | None:
    for folder in _folders():
        with suppress(OSError):
            content = (folder / file).read_bytes()
            if content[:_CHECKSUM_BYTES] == xxh3_128_digest(content[_CHECKSUM_BYTES:]):
                return content[_CHECKSUM_BYTES:]
    return None


def _save(file: str, code: bytes) -> None:
    """A reader takes a half-written file for a damaged one. With no folder, each run compiles."""
    for folder in _folders():
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            (folder / file).write_bytes(xxh3_128_digest(code) + code)
            return
