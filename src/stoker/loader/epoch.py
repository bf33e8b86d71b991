"""Sets one epoch up: its order, its seed, and who makes its batches."""

import threading
import traceback
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import torch
from torch.utils.data import DataLoader

from stoker.adapters import Consumer
from stoker.compat import loading
from stoker.inspection.code import is_user_file, thread_frames
from stoker.inspection.generators import mixed, restore
from stoker.loader.engine import Engine
from stoker.loader.execution.device import OnDevice
from stoker.loader.execution.index_queue import IndexQueue, is_settled
from stoker.loader.execution.jobs import BatchJob, BatchSource
from stoker.loader.execution.local import OnDemand, OneStream
from stoker.loader.execution.row_copy import FromCopy, copy_rows
from stoker.loader.execution.seeding import States, draw_base_seed, rank
from stoker.loader.execution.skips import Skips
from stoker.loader.execution.whole_batches import ReadAhead, WholeBatches
from stoker.loader.planning.sampling import row_batches
from stoker.loader.state import resuming
from stoker.loader.state.order import Order
from stoker.loader.state.position import Position
from stoker.loader.state.progress import Progress, lasting
from stoker.loader.workers.pool import WorkerPool
from stoker.loader.workers.scheduling import Autoscaled, Balanced, InTurn
from stoker.loader.workers.streams import StreamReaders
from stoker.reading import Reader


class Epoch:
    def __init__(
        self, engine: Engine, loader: DataLoader[Any], consumer: Consumer, before: "Epoch | None"
    ) -> None:
        """`before` is the last epoch, if its workers persist."""
        self._engine, self._generator, self._consumer = engine, loader.generator, consumer
        self.executor = executor = engine.executor(loader)
        self.spec, self.settings = executor.spec, executor.settings
        self.sampler = loading.index_sampler(loader)
        #: What persists: the workers, or the copy that stands in for them.
        self.pool: WorkerPool | None = before.pool if before else None
        self.copy: Reader | None = before.copy if before else None
        self.queue: IndexQueue | None = None
        self.position = self._first_position(before)
        length, size = self.position.length, self.spec.batch_size
        self.skips = Skips(engine.options.max_skipped, length * size if length and size else None)
        engine.skipped = self.skips.listed
        if not (self.pool and self.pool.workers):
            engine.report.start_epoch(self.spec, self.settings, executor.known.plan)
        saved = engine.resuming
        self._unrestored = resuming.unrestored(saved.generators) if saved else {}
        self._inner = self._stream(saved, before) if self.spec.stream else self._map(saved)
        self.source = self._wrapped(self._inner)

    def _first_position(self, before: "Epoch | None") -> Position:
        position = Position(rank=rank(), batch_size=self.spec.batch_size, seed=torch.initial_seed())
        # torch doesn't ask for the length, so only its own samplers are asked: others may draw.
        if not self.spec.stream and is_settled(self.sampler):
            with suppress(OverflowError):
                position.length = len(self.sampler)
        if self.spec.stream or not self.settings.auto:
            position.workers = [{} for _ in range(self.settings.workers)]
        if before:
            position.base_seed = before.position.base_seed
            position.round = before.position.round + 1
        if self.pool and position.workers:
            self.pool.finish_jobs()
            position.workers = self.pool.states()
        return position

    def _wrapped(self, source: BatchSource) -> BatchSource:
        saved = self.position.generators
        if saved and not self.settings.workers:
            for name, generator in resuming.generators_to_restore(self.spec, saved).items():
                if name in saved and not (
                    self.progress.order_state and self.progress.order_state.owns(generator)
                ):
                    restore(generator, saved[name])
            self.progress.borrowed = {name: saved[name] for name in self._unrestored}
        if (device := self.settings.device) is not None:
            source = OnDevice(source, device, look_ahead=self.settings.workers > 0)
        return source

    def _open(self, position: Position) -> None:
        self.position = position
        self.progress = Progress(position, self.spec, self.settings, self._consumer)
        self.progress.settle = weakref.WeakMethod(self._settled_states)
        self._engine.progress = self.progress

    def _settled_states(self) -> list[States]:
        if self.pool is None or not self.position.workers:
            return self.position.workers
        if isinstance(self._inner, InTurn | StreamReaders):
            with suppress(RuntimeError):  # A timeout, which the next batch reports.
                self._inner.wait_for_all()
        return self.pool.states()

    def _map(self, saved: Position | None) -> BatchSource:
        executor, settings = self.executor, self.settings
        # Workers that persist keep their snapshot, so the main process doesn't read beside them.
        may_read = not (self.pool and self.pool.workers)
        reads_here = (
            may_read and executor.known.plan.read is not None and not settings.needs_processes
        )
        with_count = settings.workers and not settings.auto
        if with_count and reads_here and not (self.copy or self.pool) and self._may_copy():
            with suppress(TypeError):  # It has no length.
                self.copy = copy_rows(executor.known, len(self.spec.dataset))
        reads_here = may_read and bool(self.copy) if with_count else reads_here
        order = Order(self.sampler, self._generator, settings, reads_here, self.spec.batched)
        position, queue = resuming.open_order(order, self.position, saved)
        self._open(position)
        self.queue = self.progress.queue = queue
        self.progress.order_state = order.order_state
        self._engine.report.copied = reads_here and bool(self.copy)
        if not settings.workers:
            return (WholeBatches if reads_here else OnDemand)(queue, executor)
        assert position.base_seed is not None and position.at_iter is not None
        seed = mixed(position.base_seed, rank(), position.round, position.at_iter["epoch"] or 0)
        job = partial(BatchJob, epoch_seed=seed, round=position.round)
        pool = self._pool()
        on_workers: Callable[[], BatchSource]
        if settings.auto:
            # A batch that is made here swaps the global generators, which other threads use too.
            may_stand_in = not settings.needs_processes and _is_alone()
            local = executor if may_stand_in else None
            on_workers = partial(Autoscaled, queue, pool, job, self._engine.scaler, local)
        else:
            on_workers = partial(InTurn if settings.in_order else Balanced, queue, pool, job)
        if not reads_here:
            return on_workers()
        if self.copy:
            return FromCopy(queue, executor, self.copy, on_workers)
        return ReadAhead(queue, executor, job, on_workers)

    def _may_copy(self) -> bool:
        """Whether workers would see what a copy of the dataset holds.

        Unless forked, they import the script anew, unpickle the dataset, and share its tensors.
        """
        return self.settings.forks and row_batches(self.sampler) is not None

    def _stream(self, saved: Position | None, before: "Epoch | None") -> BatchSource:
        self._open(resuming.open_stream(self.position, max(1, self.settings.workers), saved))
        position = self.position
        if position.base_seed is None:
            position.base_seed = self._base_seed(position)
        # Until a reader gives a batch, it stands where its last epoch or its `__iter__` left it.
        if self.settings.workers:
            readers = StreamReaders(self._pool(), position.readers, position.turn)
            position.readers = lasting(before.position.readers) if before else position.readers
            return readers
        stream = OneStream(self.executor, *position.readers[0])
        position.readers = [(position.readers[0][0], stream.state)]
        return stream

    def _base_seed(self, position: Position) -> int:
        """After a resume between epochs, the one that an unbroken run would have drawn."""
        generator = self._generator
        if generator is None and position.generators and "torch" in self._unrestored:
            generator = torch.Generator()
            restore(generator, position.generators["torch"])
        seed = draw_base_seed(generator)
        if generator is not None and generator is not self._generator:
            position.generators["torch"] = generator.get_state()
        return seed

    def _pool(self) -> WorkerPool:
        """It starts no process until it is asked to."""
        if self.pool is None:
            settings, position = self.settings, self.position
            by_batch = settings.auto and not self.spec.stream
            most = self._engine.scaler.most if by_batch else settings.workers
            assert position.base_seed is not None
            self.pool = WorkerPool(
                self.spec, settings, position.base_seed, most, position.workers, self._engine.report
            )
        return self.pool


def _is_alone() -> bool:
    """Whether this is the main thread, and no other is in the user's code."""
    others = thread_frames().values()
    files = (frame.f_code.co_filename for top in others for frame, _ in traceback.walk_stack(top))
    is_main = threading.current_thread() is threading.main_thread()
    return is_main and not any(map(is_user_file, files))
