"""A worker process, from its start to its exit."""

import ctypes
import faulthandler
import os
import pickle
import platform
import signal
import sys
import threading
from collections import deque
from dataclasses import dataclass
from multiprocessing.connection import Connection
from queue import SimpleQueue
from typing import Any

from stoker import clocks, handles
from stoker.loader.engine import failures, hand, limits, transport
from stoker.loader.engine.arena import Arena, Block, Shelves
from stoker.loader.engine.collation import avoid_torchs_shared_memory
from stoker.loader.engine.fetcher import BaseFetcher, Begun, Fetcher, name_job
from stoker.loader.engine.plain import to_plain
from stoker.loader.engine.seeding import Seeder
from stoker.loader.engine.stream import StreamFetcher
from stoker.loader.engine.work import Job, Receipt, Recipe
from stoker.loader.plan import Resources
from stoker.randomness import fingerprint, held_generators
from stoker.torch_private import loading

#: Makes a worker write its stack. Programs don't use it.
STACK_SIGNAL = signal.SIGRTMIN + 6 if sys.platform == "linux" else getattr(signal, "SIGINFO", None)
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3


@dataclass(frozen=True)
class Post:
    """All that a worker is given."""

    id: int
    workers: int
    base_seed: int
    recipe: Recipe
    line: Connection
    #: Nothing is ever written to it. It closes when the main process ends.
    lifeline: Connection
    stacks: Connection
    cells: Any
    arena: Arena | None
    lent: list[Block]
    #: The offsets of open files, if the worker is forked.
    offsets: dict[int, int]


def serve(post: Post) -> None:
    # Ctrl-C reaches the whole group, and is for the main process to handle.
    signal.signal(signal.SIGINT, lambda *_: None)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    if STACK_SIGNAL:
        faulthandler.register(STACK_SIGNAL, post.stacks.fileno(), all_threads=True)
        post.cells[hand.GIVES_STACK] = 1
    _die_with(post.lifeline)
    _keep_freed_memory()
    inbox: SimpleQueue[bytes] = SimpleQueue()
    threading.Thread(None, _read, "stoker-jobs", (post.line, inbox), daemon=True).start()
    _Cook(post).serve(inbox)


def _die_with(lifeline: Connection) -> None:
    """The kernel sends the signal, so it works even on a worker that is stuck in native code."""
    if sys.platform == "linux":
        import fcntl

        fcntl.fcntl(lifeline, fcntl.F_SETOWN, os.getpid())
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)


def _keep_freed_memory() -> None:
    """glibc gives a sample's large arrays back to the system, and the next pays for fresh pages."""
    is_set = any(
        name.startswith(("MALLOC_TRIM", "MALLOC_MMAP", "GLIBC_TUN")) for name in os.environ
    )
    if sys.platform == "linux" and not is_set and platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_THRESHOLD, limits.HEAP_BLOCK_BYTES)
        mallopt(M_TRIM_THRESHOLD, limits.HEAP_SPARE_BYTES)


def _read(line: Connection, inbox: SimpleQueue[bytes]) -> None:
    """A thread of its own, so that the main process never blocks when it sends a job."""
    try:
        while True:
            inbox.put(line.recv_bytes())
    except (EOFError, OSError):
        os._exit(0)


class _Cook:
    def __init__(self, post: Post) -> None:
        self._post, self._recipe = post, post.recipe
        self._cells = hand.cells_of(post.cells)
        self._shelves = Shelves(post.arena, post.lent)
        self._send = self._pack_and_send
        self._fetcher: BaseFetcher | None = None
        self._broken: Exception | None = None
        try:
            self._fetcher = self._set_up()
        except Exception as error:  # Each batch reports it, as in torch.
            self._broken = error
        self._cells[hand.READY] = 1

    def _set_up(self) -> BaseFetcher:
        post, recipe = self._post, self._recipe
        if post.offsets and (shared := handles.unshare(recipe.dataset, post.offsets)):
            raise RuntimeError(
                f"{shared[0].name} was opened before the workers started, so they would share its "
                "offset and read wrong bytes. Open it on first use, or in worker_init_fn."
            )
        loading.become_worker(post.id, post.workers, post.base_seed, recipe.dataset)
        avoid_torchs_shared_memory()
        trusted = None
        if recipe.worker_init_fn:
            trusted = {fingerprint(part.value) for part in held_generators(recipe.random_parts)}
            recipe.worker_init_fn(post.id)
        if not recipe.stream:
            self._seeder = Seeder(recipe.random_parts, recipe.shuffled, trusted)
        allocate = self._shelves.allocate
        plan = recipe.plan(Resources(allocate, recipe.reading_threads, recipe.cache))
        wrap = recipe.wrap(post.id)
        self._send = wrap("send", self._send)
        kind = StreamFetcher if recipe.stream else Fetcher
        return kind(recipe, plan, allocate, wrap, self._cells)

    def serve(self, inbox: SimpleQueue[bytes]) -> None:
        waiting: deque[tuple[Job, Begun | None]] = deque()
        while True:
            while not waiting or not inbox.empty():
                if not (message := inbox.get()):
                    return
                job = Job(*pickle.loads(message))
                waiting.append((job, self._fetcher.begin(job) if self._fetcher else None))
            job, begun = waiting.popleft()
            if job.serial < self._cells[hand.WANTED_FROM]:
                for future in (begun or {}).values():
                    future.cancel()
                self._send(None, job, Receipt(empty=True))
            else:
                self._cook(job, begun)
            self._cells[hand.FIRST_THREAD] = 0

    def _cook(self, job: Job, begun: Begun | None) -> None:
        fetcher = self._fetcher
        if fetcher is None:
            return self._send(None, job, Receipt(self._broken))
        start = clocks.read()
        if not self._recipe.stream:
            self._seeder.seed(job.epoch_seed, job.number)
        batch, receipt = fetcher.make(job, begun)
        receipt.splits = loading.WatchedWorkerInfo.asked
        if isinstance(fetcher, StreamFetcher):
            receipt.reader = self._post.id
            receipt.stream_state = _plain_or_none(fetcher.state())
        spent = clocks.read().since(start)
        receipt.cpu, receipt.work = spent.process_cpu, spent.wall - (spent.queued or 0.0)
        self._send(batch, job, receipt)

    def _pack_and_send(self, batch: Any, job: Job, receipt: Receipt) -> None:
        if receipt.error:
            receipt.error = failures.portable(receipt.error, self._post.id)
        try:
            message = transport.pack(job.serial, (batch, receipt), self._shelves)
        except Exception as error:  # Pickling runs the user's code.
            where = f"{name_job(self._recipe, job)}, which can't be pickled to leave its worker"
            return self._pack_and_send(None, job, Receipt(failures.located(error, where)))
        self._post.line.send_bytes(message)


def _plain_or_none(state: Any) -> Any:
    try:
        return to_plain(state)
    except TypeError:
        return None
