"""Python's `multiprocessing` in stoker's own child processes, under each start method."""

import multiprocessing
import multiprocessing.util
import os
import pickle
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from multiprocessing.reduction import ForkingPickler
from types import FunctionType, ModuleType
from typing import Any

import cloudpickle

_is_spawned = False


def can_fork() -> bool:
    """Forking is unsafe on macOS, and Windows has none."""
    return sys.platform == "linux" and hasattr(os, "fork") and not _is_spawned


def method_of(loader: Any) -> str:
    """How its workers start."""
    return method_in(loader.multiprocessing_context)


def method_in(context: Any) -> str:
    """None is the default context. Asking doesn't fix its method, as `get_start_method()` would."""
    chosen = (context or multiprocessing).get_start_method(allow_none=True)
    return chosen or multiprocessing.get_all_start_methods()[0]


@contextmanager
def forking() -> Iterator[None]:
    """Fork workers wherever that is safe, for loaders that are stoker's own and not the user's."""
    chosen = multiprocessing.get_start_method(allow_none=True)
    multiprocessing.set_start_method("fork" if can_fork() else chosen, force=True)
    try:
        yield
    finally:
        multiprocessing.set_start_method(chosen, force=True)


def forget_fork_server() -> None:
    """In a forked child. Only the process that started the server can use it."""
    if module := sys.modules.get("multiprocessing.forkserver"):
        server = module._forkserver
        server._forkserver_pid = server._forkserver_address = server._forkserver_alive_fd = None


def preload_in_fork_server() -> None:
    """Have a server that is yet to start import the modules of stoker that this process has.

    Each new worker would otherwise take 0.1 s to import them.
    """
    server = import_module("multiprocessing.forkserver")._forkserver
    ours = [name for name in list(sys.modules) if name.startswith("stoker.")]
    names = [*server._preload_modules, "stoker.processes.fresh_seeds", *ours]
    multiprocessing.set_forkserver_preload(list(dict.fromkeys(names)))


def release_named_resources() -> None:
    """Before a kill: remove this process's semaphores and sockets, which would outlast it."""
    for finalizer in list(multiprocessing.util._finalizer_registry.values()):  # type: ignore[attr-defined]
        if getattr(finalizer._callback, "__name__", "") in ("_cleanup", "_remove_temp_dir"):
            with suppress(OSError):
                finalizer()


def spawn(target: Callable[..., Any], *args: Any) -> int:
    """Start a fresh interpreter that does not run the caller's script again. Returns its id."""
    chosen = multiprocessing.get_start_method(allow_none=True)
    main, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
    try:
        process = multiprocessing.get_context("spawn").Process(
            target=_enter, args=(chosen, target, *args)
        )
        process.start()
    finally:
        sys.modules["__main__"] = main
        multiprocessing.set_start_method(chosen, force=True)
    assert process.pid is not None
    return process.pid


def _enter(method: str | None, target: Callable[..., Any], *args: Any) -> None:
    global _is_spawned
    _is_spawned = True
    multiprocessing.set_start_method(method, force=True)
    target(*args)


def send_definitions() -> None:
    """Let this process's workers have functions and classes that they could not import.

    A spawned child has the script's classes only as copies, and so have its workers.
    """
    ForkingPickler.reducer_override = _by_value  # type: ignore[method-assign, assignment]


def _by_value(_: pickle.Pickler, value: Any) -> Any:
    is_definition = isinstance(value, type | FunctionType)
    if is_definition and (value.__module__ == "__main__" or "<" in value.__qualname__):
        return _received, (cloudpickle.dumps(value),)
    return NotImplemented


def _received(definition: bytes) -> Any:
    send_definitions()  # A batch may be of such a class too.
    return pickle.loads(definition)
