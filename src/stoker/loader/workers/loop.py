"""A worker process, from its start to its exit."""

import faulthandler
import os
import pickle
import signal
import sys
import threading
from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from queue import SimpleQueue
from typing import Any

from stoker import clocks
from stoker.compat import loading
from stoker.fallback import Event
from stoker.inspection import handles
from stoker.inspection.generators import preserved
from stoker.loader.execution import failures, status
from stoker.loader.execution.collation import avoid_torchs_shared_memory
from stoker.loader.execution.fetcher import BaseFetcher, Begun, Fetcher, Stopped, name_job
from stoker.loader.execution.jobs import BatchInfo, BatchJob, FetchSpec
from stoker.loader.execution.known_code import KnownCode
from stoker.loader.execution.plain import to_plain
from stoker.loader.execution.seeding import LAZY, BatchSeeder, States, WorkerGenerators, reseed_held
from stoker.loader.execution.stream import StreamFetcher
from stoker.loader.workers import set_up, transport
from stoker.loader.workers.arena import Arena, ArenaAllocator, Block
from stoker.processes.errors import portable
from stoker.resources import Resources

#: Makes a worker write its stack. Programs don't use it.
STACK_SIGNAL = signal.SIGRTMIN + 6 if sys.platform == "linux" else getattr(signal, "SIGINFO", None)


@dataclass(frozen=True)
class WorkerArgs:
    """All that a worker is given."""

    id: int
    workers: int
    base_seed: int
    spec: FetchSpec
    pipe: Connection
    #: Nothing is ever written to it. It closes when the main process ends.
    lifeline: Connection
    stacks: Connection
    cells: Any
    arena: Arena | None
    lent: list[Block]
    #: The offsets of open files, if the worker is forked.
    offsets: dict[int, int]
    #: Where its generators go on from. None under "auto", which seeds each batch from `origins`.
    states: States | None
    origins: Any
    #: Its share of the cores, for known code.
    cores: int
    #: Whether the main process found the code to be known, which calls no library with a pool.
    is_known: bool


def serve(args: WorkerArgs) -> None:
    # Ctrl-C reaches the whole group, and is for the main process to handle.
    signal.signal(signal.SIGINT, lambda *_: None)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    if STACK_SIGNAL:
        faulthandler.register(STACK_SIGNAL, args.stacks.fileno(), all_threads=True)
        args.cells[status.GIVES_STACK] = 1
    _die_with(args.lifeline)
    set_up.keep_freed_memory()
    set_up.leave_inherited_objects()
    inbox: SimpleQueue[bytes] = SimpleQueue()
    threading.Thread(None, _read, "stoker-jobs", (args.pipe, inbox), daemon=True).start()
    WorkerLoop(args).serve(inbox)


def _die_with(lifeline: Connection) -> None:
    """The kernel sends the signal, so it works even on a worker that is stuck in native code."""
    if sys.platform == "linux":
        import fcntl

        fcntl.fcntl(lifeline, fcntl.F_SETOWN, os.getpid())
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)


def _read(pipe: Connection, inbox: SimpleQueue[bytes]) -> None:
    """A thread of its own, so that the main process never blocks when it sends a job."""
    try:
        while True:
            inbox.put(pipe.recv_bytes())
    except (EOFError, OSError):
        os._exit(0)


class WorkerLoop:
    def __init__(self, args: WorkerArgs) -> None:
        self._args, self._spec = args, args.spec
        self._cells = status.cells_of(args.cells)
        self._allocator = ArenaAllocator(args.arena, args.lent)
        self._send = self._pack_and_send
        self._fetcher: BaseFetcher | None = None
        self._broken: Exception | None = None
        self._seeder: BatchSeeder | None = None
        self._notes: tuple[str, ...] | None = None
        self._is_first = True
        #: Whether the dataset made a generator on first use, which only a worker sets right. Under
        #: "auto" also whether it opened a file or a connection, which a later fork would share.
        self._is_lazy = False
        try:
            self._fetcher = self._set_up()
        except Exception as error:  # Each batch reports it.
            self._broken = error
            if args.origins is not None:  # Lest the others wait for them.
                args.origins[0] = 1
        self._cells[status.READY] = 1

    def _set_up(self) -> BaseFetcher:
        args, spec = self._args, self._spec
        if args.offsets and (shared := handles.unshare(spec.dataset, args.offsets)):
            raise RuntimeError(
                f"{shared[0].name} was opened before the workers started, so they would share its "
                "offset and read wrong bytes. Open it on first use, or in worker_init_fn."
            )
        loading.become_worker(args.id, args.workers, args.base_seed, spec.dataset)
        avoid_torchs_shared_memory()
        if not args.is_known:
            set_up.limit_threads()
        prints: set[int] = set()
        if args.states is None:
            self._seeder = BatchSeeder(spec.random_parts, spec.shuffled)
        elif spec.shuffled:
            prints = reseed_held(spec.random_parts, args.base_seed + args.id)
        if spec.worker_init_fn:
            spec.worker_init_fn(args.id)
            if self._seeder:
                self._seeder.after_init(spec.random_parts, args.id, args.origins)
        # A stream saves its own generators, if it saves anything.
        self._generators = WorkerGenerators(None if spec.stream else spec.random_parts)
        #: Those that keep stoker's seed, as `worker_init_fn` has left them alone.
        self._reseeded = self._generators.named_by(prints)
        threads = max(args.cores, spec.reading_threads)
        resources = Resources(self._allocator.allocate, threads, spec.cache, spec.finish_on_device)
        wrap = spec.wrap(args.id)
        self._send = wrap("send", self._send)
        kind = StreamFetcher if spec.stream else Fetcher
        return kind(spec, KnownCode(spec, resources), wrap, self._cells)

    def serve(self, inbox: SimpleQueue[bytes]) -> None:
        with suppress(Stopped):
            self._serve(inbox)
        if self._fetcher:
            self._fetcher.close(wait=True)

    def _serve(self, inbox: SimpleQueue[bytes]) -> None:
        waiting: deque[tuple[BatchJob, Begun | None]] = deque()
        while not self._cells[status.STOP]:
            while not waiting or not inbox.empty():
                if not (message := inbox.get()):
                    return
                job = BatchJob(*pickle.loads(message))
                waiting.append((job, self._fetcher.begin(job) if self._fetcher else None))
            job, begun = waiting.popleft()
            if job.serial < self._cells[status.WANTED_FROM]:
                for future in (begun or {}).values():
                    future.cancel()
                self._send(None, job, BatchInfo(empty=True))
            elif self._fetcher is None:
                self._send(None, job, BatchInfo(self._broken))
            else:
                self._run(self._fetcher, job, begun)
            self._cells[status.FIRST_THREAD] = 0

    def _run(self, fetcher: BaseFetcher, job: BatchJob, begun: Begun | None) -> None:
        start = clocks.read()
        if self._is_first:
            batch, info = self._first_batch(fetcher, job, begun)
        else:
            batch, info = self._batch(fetcher, job, begun)
        known = fetcher.known
        info.worker, info.splits = self._args.id, loading.WatchedWorkerInfo.asked or self._is_lazy
        info.counts = known.tally.take()
        is_drawless = Event.SAMPLE_BATCH not in info.counts and not known.plan.draws
        if self._seeder is None and (self._spec.stream or not is_drawless):
            info.states = (info.states or {}) | self._generators.changes()
            if not self._reseeded.isdisjoint(info.states):
                info.counts[Event.RESEEDED_BATCH] = 1
        if known.plan.notes is not self._notes:
            info.notes = self._notes = known.plan.notes
        if isinstance(fetcher, StreamFetcher):
            info.stream_state = _plain_or_none(fetcher.state())
        spent = clocks.read().since(start)
        info.cpu, info.work = spent.process_cpu, spent.wall - (spent.queued or 0.0)
        self._send(batch, job, info)

    def _batch(
        self, fetcher: BaseFetcher, job: BatchJob, begun: Begun | None
    ) -> tuple[Any, BatchInfo]:
        if self._seeder:
            self._seeder.seed(job.epoch_seed, job.round, job.number)
        return fetcher.make(job, begun)

    def _first_batch(
        self, fetcher: BaseFetcher, job: BatchJob, begun: Begun | None
    ) -> tuple[Any, BatchInfo]:
        """Many datasets make a generator on first use. To set it, the batch is then made again."""
        self._is_first, states = False, self._args.states or {}
        if LAZY in states:
            with preserved():
                fetcher.make(job)
            self._generators.look_again()
        self._generators.restore(states)
        was_open = len(handles.descriptors())
        batch, info = self._batch(fetcher, job, begun)
        if self._seeder and not self._spec.stream:
            self._is_lazy = len(handles.descriptors()) > was_open
        if self._generators.look_again():
            self._is_lazy = True
            if self._seeder is None:
                info.states = {LAZY: pickle.dumps(True)}
            elif not self._spec.threads:
                self._seeder.adopt(self._generators.named)
                return self._batch(fetcher, job, None)
        return batch, info

    def _pack_and_send(self, batch: Any, job: BatchJob, info: BatchInfo) -> None:
        if info.error:
            info.error = portable(info.error, f"DataLoader worker process {self._args.id}")
        try:
            message = transport.pack(job.serial, batch, info, self._allocator)
        except Exception as error:  # Pickling runs the user's code.
            where = f"{name_job(self._spec, job)}, which can't be pickled to leave its worker"
            lost = BatchInfo(failures.located(error, where), worker=info.worker, states=info.states)
            return self._pack_and_send(None, job, lost)
        self._args.pipe.send_bytes(message)


def _plain_or_none(state: Any) -> Any:
    try:
        return to_plain(state)
    except TypeError:
        return None
