"""Machine code for this processor: made from LLVM's IR, kept on disk, and loaded."""

import ctypes
import os
import tempfile
import threading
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
#: A fork waits for it, or the child would inherit LLVM's and Numba's locks while they are held.
_lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )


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
    with _lock:
        if (code := _saved(file)) is None:
            _save(file, code := _compiled(make_ir()))
        engine = binding.create_mcjit_compiler(binding.parse_assembly(""), _machine())
        engine.add_object_file(binding.ObjectFileRef.from_data(code))
        engine.finalize_object()
        _engines.append(engine)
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
    # In the global context, as the garbage collector could free any other before its module.
    module = binding.parse_assembly(text)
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
    folders = [Path(__file__).with_name("__pycache__")]
    with suppress(RuntimeError, KeyError):  # The user has no home folder.
        folders.append(platformdirs.user_cache_path("stoker") / "kernels")
    return folders


def _saved(file: str) -> bytes | None:
    """The code will run, so it must belong to this user, or to whoever installed stoker."""
    owners = (os.geteuid(), os.stat(__file__).st_uid) if hasattr(os, "geteuid") else (0,)
    for folder in _folders():
        with suppress(OSError), open(folder / file, "rb") as stream:
            checksum, code = stream.read(_CHECKSUM_BYTES), stream.read()
            if os.fstat(stream.fileno()).st_uid in owners and checksum == xxh3_128_digest(code):
                return code
    return None


def _save(file: str, code: bytes) -> None:
    """With no folder to write to, each run compiles."""
    for folder in _folders():
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            descriptor, draft = tempfile.mkstemp(".kernel", dir=folder)
            try:
                with open(descriptor, "wb") as stream:
                    stream.write(xxh3_128_digest(code) + code)
                os.chmod(draft, 0o644)
                return os.replace(draft, folder / file)
            except OSError:
                os.unlink(draft)
