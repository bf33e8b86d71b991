"""One child process, from the parent's side and from its own.

`multiprocessing` can't start these: its fresh processes run the caller's script again, and it
refuses to start any from a daemon, which a Dask worker is.
"""

import faulthandler
import os
import pickle
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection
from typing import Any, NoReturn

import cloudpickle
import psutil

from stoker.errors import StokerError
from stoker.processes import children
from stoker.processes.errors import portable
from stoker.processes.pickling import pickled
from stoker.processes.start_methods import can_fork

CAN_FORK = can_fork()
#: Quick results are gathered for this long, so that they don't cost a message each.
GATHER_S = 0.1

Work = Callable[[Any], Any]


def pickled_work(work: Work) -> bytes:
    """The work, with what a fresh interpreter needs to find the caller's modules and files."""
    return pickle.dumps((os.getcwd(), sys.path, pickled(work)))


class PoolProcess:
    """Starts on first use: by a fork if given the work, or afresh if given `pickled_work`."""

    def __init__(self, work: Work | bytes) -> None:
        self.work = work
        self.process: psutil.Process | None = None
        #: The resident memory that it had before its first task; None until it says it is ready.
        self.base_memory: int | None = None

    def send(self, tasks: list[Any]) -> None:
        # A child that has died shows as the end of the connection, where the caller looks.
        with suppress(ConnectionError):
            if self.process is None:
                self._start()
            self.connection.send_bytes(cloudpickle.dumps(tasks))

    def receive(self) -> list[Any] | None:
        """The next results, or None if the process has died. Raises what the work raised."""
        try:
            message = self.connection.recv_bytes()
        except (EOFError, OSError):
            return None
        results = pickle.loads(message)
        if isinstance(results, BaseException):
            raise results
        if isinstance(results, int):
            self.base_memory = results
            return []
        return results

    def memory_growth(self) -> int:
        """Bytes, apart from mapped files, which the system can take back."""
        if self.process is None or self.base_memory is None:
            return 0
        with suppress(psutil.Error):
            return _own_memory(self.process) - self.base_memory
        return 0

    def stop(self, grace_s: float = 0) -> str:
        """End the process, and say how it ended."""
        process, self.process, self.base_memory = self.process, None, None
        if process is None:
            return "not started"
        self.connection.close()
        try:
            status = process.wait(grace_s)
        except psutil.TimeoutExpired:
            status = None
            children.kill(process)
        if status is not None and status < 0:
            return signal.strsignal(-status) or f"signal {-status}"
        return f"exit status {status}"

    def _start(self) -> None:
        ours, theirs = socket.socketpair()
        for end in (ours, theirs):
            end.setblocking(True)
        self.connection = Connection(ours.detach())
        children.keep_in_parent(self.connection)
        with theirs:
            if isinstance(self.work, bytes):
                self.process = _spawn(theirs)
            else:
                self.process = children.fork(partial(_serve_forked, theirs, self.work))
        if isinstance(self.work, bytes):
            self.connection.send_bytes(self.work)


def _serve_forked(end: socket.socket, work: Work) -> NoReturn:
    _serve(Connection(end.detach()), lambda: work)


def _spawn(end: socket.socket) -> psutil.Process:
    command = [sys.executable, "-P", "-c", f"from {__name__} import main; main()"]
    environment = {"OMP_NUM_THREADS": "1", **os.environ}
    inherited = [] if sys.platform == "win32" else [end.fileno()]
    process = psutil.Popen(command, stdin=subprocess.PIPE, pass_fds=inherited, env=environment)
    with process.stdin:
        pickle.dump(_handle_of(end, process.pid), process.stdin)
    return process


def _handle_of(end: socket.socket, pid: int) -> Any:
    if sys.platform == "win32":
        return end.share(pid)
    return end.fileno()


def main() -> NoReturn:
    """Where a fresh interpreter starts."""
    handle = pickle.load(sys.stdin.buffer)
    if sys.platform == "win32":
        handle = socket.fromshare(handle).detach()
    connection = Connection(handle)

    def load() -> Work:
        folder, path, code = pickle.loads(connection.recv_bytes())
        with suppress(OSError):
            os.chdir(folder)
        sys.path += [entry for entry in path if entry not in sys.path]
        return pickle.loads(code)

    _serve(connection, load)


def _serve(connection: Connection, load: Callable[[], Work]) -> NoReturn:
    """Answer batches until the parent goes. Sends its memory, then results or an error."""
    try:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle.
        faulthandler.disable()
        work = load()
        if torch := sys.modules.get("torch"):
            torch.set_num_threads(1)  # OpenMP's threads don't survive a fork.
        connection.send(_own_memory(psutil.Process()))
        while True:
            _answer(connection, work, pickle.loads(connection.recv_bytes()))
    except BaseException as error:
        where = None if isinstance(error, StokerError) else "a child process"
        connection.send_bytes(cloudpickle.dumps(portable(error, where, dumps=cloudpickle.dumps)))
    finally:
        os._exit(0)  # Also when the parent has gone. Its exit handlers are not ours to run.


def _answer(connection: Connection, work: Work, tasks: list[Any]) -> None:
    results, sent_at = [], time.monotonic()
    for number, task in enumerate(tasks, 1):
        results.append(work(task))
        if number == len(tasks) or time.monotonic() > sent_at + GATHER_S:
            children.flush_output()
            connection.send_bytes(cloudpickle.dumps(results))
            results, sent_at = [], time.monotonic()


def _own_memory(process: psutil.Process) -> int:
    memory = process.memory_info()
    return memory.rss - getattr(memory, "shared", 0)
