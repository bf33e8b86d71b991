"""Forks and kills stoker's own child processes: isolated calls, and the processes of a pool."""

import ctypes
import gc
import os
import sys
import warnings
from collections.abc import Callable, Iterable
from contextlib import suppress
from multiprocessing.connection import Connection
from weakref import WeakSet

import psutil

from stoker.processes import start_methods

OMP_PAUSE_HARD = 2
#: A process that is stuck in the kernel, on a dead mount say, is left behind after this long.
KILL_WAIT_SECONDS = 5

_parent_ends: WeakSet[Connection] = WeakSet()


def keep_in_parent(connection: Connection) -> None:
    """Forked children close it, or the child at its other end would miss the parent's exit."""
    _parent_ends.add(connection)


def fork(main: Callable[[], object]) -> psutil.Process:
    """Run `main` in a forked child, which ends with it and runs none of the exit handlers."""
    flush_output()
    _pause_openmp()
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        pid = os.fork()
    if pid:
        return psutil.Process(pid)
    try:
        # A collection would copy each page of the parent's objects, and finalize the parent's
        # garbage: a PyAV container would wait for threads that this process doesn't have.
        gc.freeze()
        for connection in list(_parent_ends):
            connection.close()
        start_methods.forget_fork_server()
        main()
    finally:
        os._exit(1)


def kill(child: psutil.Process, descendants: Iterable[psutil.Process] = ()) -> None:
    """Kill these processes, and reap the child."""
    for process in (child, *descendants):
        with suppress(psutil.Error):
            process.kill()
    with suppress(psutil.Error):
        child.wait(KILL_WAIT_SECONDS)


def flush_output() -> None:
    """Buffered output would be written twice after a fork, and never after `os._exit`."""
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError, AttributeError):
            stream.flush()


def _pause_openmp() -> None:
    """GNU OpenMP hangs in a forked child unless its idle threads were ended first."""
    with suppress(OSError, AttributeError):
        ctypes.CDLL("libgomp.so.1", os.RTLD_NOLOAD).omp_pause_resource_all(OMP_PAUSE_HARD)
