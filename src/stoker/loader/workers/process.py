"""The main process's side of one worker."""

import os
import pickle
import signal
import threading
import weakref
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

from stoker.inspection import handles
from stoker.loader import limits
from stoker.loader.execution import status
from stoker.loader.execution.jobs import BatchJob, FetchSpec
from stoker.loader.workers import loop
from stoker.loader.workers.arena import Arena
from stoker.loader.workers.transport import Message

#: The main process's ends. A forked child that kept one would keep that worker alive.
_own_ends: "weakref.WeakSet[Connection]" = weakref.WeakSet()
#: What a loader closes itself. If that were collected in a cycle with the loader, a Connection
#: would close its number and still keep it, and the loader would close another file by it.
uncollected: set[Any] = set()


#: A child that is forked while another thread closes an end would close that number again.
_closing = threading.RLock()


def _close_inherited_ends() -> None:
    global _closing
    _closing = threading.RLock()
    for end in list(_own_ends):
        with suppress(OSError):
            end.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=lambda: _closing.acquire(),
        after_in_parent=lambda: _closing.release(),
        after_in_child=_close_inherited_ends,
    )


class Worker:
    def __init__(
        self, context: Any, id: int, spec: FetchSpec, arena: Arena | None, **more: Any
    ) -> None:
        self.id, self.arena = id, arena
        #: The jobs that it has been sent and has not answered, by serial.
        self.jobs: dict[int, BatchJob] = {}
        self.answered = 0
        #: Whether a Ctrl-C has cut a message short, so that its pipe is of no more use.
        self.is_torn = False
        self.pipe, worker_pipe = context.Pipe()
        far_lifeline, self._lifeline = context.Pipe(duplex=False)
        _own_ends.update((self.pipe, self._lifeline))
        shared = context.RawArray("q", status.size(spec.most_threads))
        self.cells = status.cells_of(shared)
        forked = context.get_start_method() == "fork"
        given = loop.WorkerArgs(
            id=id,
            spec=spec,
            pipe=worker_pipe,
            lifeline=far_lifeline,
            cells=shared,
            arena=arena,
            lent=arena.lent() if arena else [],
            offsets=handles.offsets() if forked else {},
            **more,
        )
        self.process = context.Process(target=loop.serve, args=(given,), daemon=True)
        with worker_pipe, far_lifeline:
            self.process.start()
        self.pid: int = self.process.pid
        uncollected.add(self)

    def send(self, job: BatchJob) -> None:
        message = pickle.dumps(job.fields(), 5)
        self.jobs[job.serial] = job
        try:
            self.pipe.send_bytes(message)
        except OSError:  # It has died, which the pool is about to notice.
            pass
        except BaseException:
            self.is_torn = True
            raise

    def receive(self) -> tuple[BatchJob, Message] | None:
        """The next answer, or None if the worker has died."""
        try:
            message = Message(self.pipe.recv_bytes(), self.arena)
            self.answered += 1
            return self.jobs.pop(message.serial), message
        except (EOFError, OSError):
            return None
        except BaseException:
            self.is_torn = True
            raise

    def in_progress(self) -> list[tuple[BatchJob, int | None]]:
        """Each job that it is working on, with the sample's position where there is one."""
        held = status.in_progress(self.cells)
        return [(self.jobs[serial], at) for serial, at in held if serial in self.jobs]

    def exit_reason(self) -> str:
        """How it ended, as the end of a sentence."""
        code = self.process.exitcode
        if code is None or code >= 0:
            return f"exited with status {code}"
        hint = " (often for want of memory)" if -code == getattr(signal, "SIGKILL", 0) else ""
        return f"was killed by {signal.Signals(-code).name}{hint}"

    def __str__(self) -> str:
        return f"DataLoader worker {self.id} (pid {self.pid})"

    def ask_to_stop(self) -> None:
        uncollected.discard(self)
        self.cells[status.STOP] = 1
        with suppress(OSError):
            self.pipe.send_bytes(b"")

    def join(self) -> None:
        """End it if it is still there, and free all that it had."""
        uncollected.discard(self)
        for end, seconds in (
            (self.process.terminate, limits.TERMINATE_SECONDS),
            (self.process.kill, limits.EXIT_SECONDS),
        ):
            if self.process.is_alive():
                end()
                self.process.join(seconds)
        with _closing:
            self.pipe.close()
            self._lifeline.close()
        if self.arena and not self.process.is_alive():
            self.arena.give_back()
