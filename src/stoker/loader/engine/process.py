"""The main process's hold on one worker."""

import os
import pickle
import signal
import time
import weakref
from collections.abc import Iterable
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

from stoker import handles
from stoker.loader.engine import hand, limits, worker
from stoker.loader.engine.arena import Arena
from stoker.loader.engine.transport import Parcel
from stoker.loader.engine.work import Job, Recipe

#: The main process's ends. A forked child that kept one would keep that worker alive.
_own_ends: "weakref.WeakSet[Connection]" = weakref.WeakSet()


def _close_inherited_ends() -> None:
    for end in list(_own_ends):
        with suppress(OSError):
            end.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_close_inherited_ends)


class Worker:
    def __init__(
        self, context: Any, id: int, recipe: Recipe, arena: Arena | None, **post: Any
    ) -> None:
        self.id, self.arena = id, arena
        #: The jobs that it has been sent and has not answered, by serial.
        self.jobs: dict[int, Job] = {}
        self.answered = 0
        self.line, far_line = context.Pipe()
        far_lifeline, self._lifeline = context.Pipe(duplex=False)
        _own_ends.update((self.line, self._lifeline))
        shared = context.RawArray("q", hand.size(recipe.most_threads))
        self.cells = hand.cells_of(shared)
        forked = context.get_start_method() == "fork"
        self._inherited = Arena.all_leases() if forked else []
        given = worker.Post(
            id=id,
            recipe=recipe,
            line=far_line,
            lifeline=far_lifeline,
            cells=shared,
            arena=arena,
            lent=arena.lent() if arena else [],
            offsets=handles.offsets() if forked else {},
            **post,
        )
        self.process = context.Process(target=worker.serve, args=(given,), daemon=True)
        with far_line, far_lifeline:
            self.process.start()
        self.pid: int = self.process.pid

    def send(self, job: Job) -> None:
        message = pickle.dumps(job.fields(), 5)
        self.jobs[job.serial] = job
        with suppress(OSError):  # It has died, which the crew is about to notice.
            self.line.send_bytes(message)

    def receive(self) -> tuple[Job, Parcel] | None:
        """The next answer, or None if the worker has died."""
        try:
            parcel = Parcel(self.line.recv_bytes(), self.arena)
        except (EOFError, OSError):
            return None
        self.answered += 1
        return self.jobs.pop(parcel.serial), parcel

    def in_hand(self) -> list[tuple[Job, int | None]]:
        """Each job that it is working on, with the sample's position where there is one."""
        held = hand.in_hand(self.cells)
        return [(self.jobs[serial], at) for serial, at in held if serial in self.jobs]

    def fate(self) -> str:
        """How it ended, as the end of a sentence."""
        code = self.process.exitcode
        if code is None or code >= 0:
            return f"exited with status {code}"
        hint = " (often for want of memory)" if -code == getattr(signal, "SIGKILL", 0) else ""
        return f"was killed by {signal.Signals(-code).name}{hint}"

    def __str__(self) -> str:
        return f"DataLoader worker {self.id} (pid {self.pid})"

    def ask_to_leave(self) -> None:
        with suppress(OSError):
            self.line.send_bytes(b"")

    def wait_to_leave(self, asked_at: float) -> None:
        patience = limits.BUSY_EXIT_SECONDS if self.jobs else limits.IDLE_EXIT_SECONDS
        self.process.join(max(0.0, asked_at + patience - time.monotonic()))
        if self.process.is_alive():
            self.process.terminate()

    def bury(self) -> None:
        self.process.join(limits.BUSY_EXIT_SECONDS)
        if self.process.is_alive():
            self.process.kill()
            self.process.join(limits.IDLE_EXIT_SECONDS)
        self.line.close()
        self._lifeline.close()
        self._inherited = []


def dismiss(workers: Iterable[Worker]) -> None:
    workers, asked_at = list(workers), time.monotonic()
    for each in workers:
        each.ask_to_leave()
    for each in workers:
        each.wait_to_leave(asked_at)
    for each in workers:
        each.bury()
