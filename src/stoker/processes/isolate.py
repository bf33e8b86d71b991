"""Runs a function in a disposable child process.

Whatever it changes, and a crash or a hang, stays in the child. The child is forked, so the function
needs no pickling. Where forking is missing or unsafe it is spawned, and the function is pickled.
"""

import multiprocessing
import os
import pickle
import random
import signal
import sys
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any, NoReturn, TypeVar

import psutil

from stoker.errors import StokerError
from stoker.processes import children, start_methods
from stoker.processes.errors import portable
from stoker.processes.pickling import pickled

T = TypeVar("T")
POLL_SECONDS = 0.05

#: In a child: its end of the pipe to its parent.
_to_parent: Connection | None = None


class ChildFailed(StokerError):
    """The child gave no result."""


class Crashed(ChildFailed):
    """The child ended without a result."""


class TimedOut(ChildFailed):
    """The child was silent for too long."""


def isolated(
    function: Callable[[], T],
    timeout: float | None = None,
    *,
    foreground: bool = False,
) -> T:
    """Return what `function` returns in a child, or raise what it raises.

    `timeout` is in seconds since the last `heartbeat`. A `foreground` child has the terminal.
    """
    here, there = multiprocessing.Pipe()
    children.keep_in_parent(here)
    start = _fork if start_methods.can_fork() else _spawn
    child = start(function, there, foreground)
    there.close()
    try:
        return _await_reply(child, here, timeout)
    finally:
        _kill_tree(child)
        here.close()


def heartbeat() -> None:
    """In a child, restart the timeout. Elsewhere, do nothing."""
    if _to_parent is not None:
        _to_parent.send(("alive", None))


def finish(function: Callable[[], Any]) -> NoReturn:
    """In a child, make `function`'s outcome the reply, and end without unwinding the stack."""
    assert _to_parent is not None
    try:
        try:
            reply = pickle.dumps(("returned", function()))
        except BaseException as error:
            reply = pickle.dumps(("raised", portable(error, same_main=False)))
        children.flush_output()
        # Temporary folders are removed this way. `atexit` is skipped: it may save a checkpoint.
        weakref.finalize._exitfunc()  # type: ignore[attr-defined]
        start_methods.release_named_resources()
        _to_parent.send_bytes(reply)
        # Stay until killed, so that the parent can still find this process's descendants.
        _to_parent.poll(None)
    finally:
        os._exit(1)


def _fork(function: Callable[[], Any], there: Connection, foreground: bool) -> psutil.Process:
    state = random.getstate()

    def main() -> NoReturn:
        random.setstate(state)  # Python reseeds it after a fork.
        for finalizer in list(weakref.finalize._registry):  # type: ignore[attr-defined]
            finalizer.atexit = False  # These clean up the parent's things.
        if not foreground:
            os.setpgid(0, 0)
            _end_group_with_parent(there)
        _serve(function, there)

    return children.fork(main)


def _spawn(function: Callable[[], Any], there: Connection, foreground: bool) -> psutil.Process:
    pid = start_methods.spawn(_serve_pickled, pickled(function), there, foreground)
    return psutil.Process(pid)


def _serve_pickled(function: bytes, to_parent: Connection, foreground: bool) -> NoReturn:
    if not foreground:  # There the user's script runs, and is imported by its workers as ever.
        start_methods.send_definitions()
    _serve(lambda: pickle.loads(function)(), to_parent)


def _serve(function: Callable[[], Any], to_parent: Connection) -> NoReturn:
    global _to_parent
    _to_parent = to_parent
    multiprocessing.current_process().daemon = False  # A daemon may start no workers.
    finish(function)


def _end_group_with_parent(to_parent: Connection) -> None:
    """The parent never writes, so SIGIO, which is fatal, means that it has gone."""
    if sys.platform == "linux":
        import fcntl

        flags = fcntl.fcntl(to_parent, fcntl.F_GETFL)
        fcntl.fcntl(to_parent, fcntl.F_SETOWN, -os.getpid())
        fcntl.fcntl(to_parent, fcntl.F_SETFL, flags | os.O_ASYNC)


def _await_reply(
    child: psutil.Process,
    pipe: Connection,
    timeout: float | None,
) -> Any:
    heard = time.monotonic()
    failure: ChildFailed
    while True:
        if pipe.poll(POLL_SECONDS):
            try:
                kind, value = pipe.recv()
            except (EOFError, OSError):
                failure = Crashed(_describe_exit(child))
                break
            if kind == "returned":
                return value
            if kind == "raised":
                raise value
            heard = time.monotonic()
        elif child.status() == psutil.STATUS_ZOMBIE:  # Its workers may hold the pipe open.
            failure = Crashed(_describe_exit(child))
            break
        elif timeout is not None and time.monotonic() - heard > timeout:
            failure = TimedOut(f"the process made no progress for {timeout:g} s")
            break
    raise failure


def _describe_exit(child: psutil.Process) -> str:
    try:
        status = child.wait(1)
    except psutil.TimeoutExpired:
        return "the process closed its pipe"
    if status and status < 0:
        return f"the process was killed by {signal.Signals(-status).name}"
    return f"the process exited with status {status}"


def _kill_tree(child: psutil.Process) -> None:
    """Kill the child and all that it started, orphans included."""
    descendants = []
    with suppress(psutil.Error):
        descendants = child.children(recursive=True)
    if hasattr(os, "killpg"):
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(child.pid, signal.SIGKILL)
    children.kill(child, descendants)
