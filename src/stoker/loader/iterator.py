"""What `iter(loader)` returns."""

import sys
import warnings
from typing import Any, NoReturn

from torch.utils.data import DataLoader

from stoker.adapters import Consumer
from stoker.compat import loading
from stoker.inspection.generators import borrowing
from stoker.loader.engine import Engine
from stoker.loader.epoch import Epoch
from stoker.loader.execution import buffers, interrupts
from stoker.loader.execution.jobs import BatchInfo
from stoker.loader.workers import shutdown


class Batches(loading.IteratorBase):
    """Holds no reference to its loader, so dropping either one stops the workers at once."""

    def __init__(self, engine: Engine, loader: DataLoader[Any]) -> None:
        interrupts.keep()
        self._engine, self.report = engine, engine.report
        self._open(loader, None)

    def restart(self, loader: DataLoader[Any]) -> None:
        if self._engine.resuming is None:
            self._source.close()
            self._open(loader, self._epoch)
        else:  # New workers take the saved states.
            self.shut_down()
            self._open(loader, None)

    def _open(
        self, loader: DataLoader[Any], before: Epoch | None, consumer: Consumer | None = None
    ) -> None:
        shutdown.wait_for_stopped()
        consumer = consumer or self._engine.begin(loader)
        saved = self._engine.resuming
        self._epoch = epoch = Epoch(self._engine, loader, consumer, before)
        self._source, self._position, self._stream = epoch.source, epoch.position, epoch.spec.stream
        self._advance = epoch.queue.advance if epoch.queue else None
        self._reported = loading.reported_length(loader)
        self._is_plain = saved is None and not epoch.progress.consumer.reach
        #: Kept until a resumed epoch gives a batch. If none was left, the next epoch starts.
        self._resumed = loader if saved and epoch.position.delivered else None

    def __iter__(self) -> "Batches":
        return self

    def __len__(self) -> int:
        return len(self._epoch.sampler)

    @property
    def delivered(self) -> int:
        return self._position.delivered

    @property
    def dataset(self) -> Any:
        return self._epoch.spec.dataset

    def __getstate__(self) -> NoReturn:
        raise NotImplementedError("a loader's iterator can't be pickled: use loader.state_dict()")

    def __next__(self) -> Any:
        return self._take() if self._is_plain else self._take_and_remember()

    def _take(self) -> Any:
        position = self._position
        while not position.between:
            if self._advance:
                self._advance()
            try:
                number, batch, info = next(self._source)
            except StopIteration:
                self._end()
                break
            if self._stream:
                assert info
                self._note_stream(number, info)
            elif number == position.done and not position.also:
                position.done += 1
            else:
                position.mark(number)
            if info is None or self._accepts(info):
                return batch
        raise StopIteration

    def _take_and_remember(self) -> Any:
        """After a resume, and for a framework that reads ahead."""
        engine, progress = self._engine, self._epoch.progress
        reach, saved = progress.consumer.reach, self._position.generators
        before = progress.now() if reach else self._position
        loader, self._resumed = self._resumed, None
        try:
            with borrowing(progress.borrowed):
                batch = self._take()
        except StopIteration:
            if loader is None:
                engine.resuming = None
                raise
            engine.resuming = progress.next_epoch(saved)
            self.shut_down()
            self._open(loader, None, progress.consumer)
            return self._take_and_remember()
        except Exception:
            engine.resuming = None
            raise
        progress.remember(before)
        # A framework may drop this iterator before it trains on a batch, and ask for another.
        if progress.taken > reach:
            engine.resuming, self._is_plain = None, not (reach or progress.borrowed)
        return batch

    def _accepts(self, info: BatchInfo) -> bool:
        if info.states and info.worker is not None:
            self._position.workers[info.worker].update(info.states)
        if info.skipped:
            self._epoch.skips.note(info, self._position.delivered, self._position.batch_size or 1)
        if info.error is not None:
            raise info.take_error()
        return not info.empty

    def _note_stream(self, number: int, info: BatchInfo) -> None:
        position = self._position
        if info.worker is not None:
            position.readers[info.worker] = number + 1, info.stream_state
            position.turn = (info.worker + 1) % len(position.readers)
        position.done += not info.empty
        if self._reported is not None and position.done > self._reported:
            warnings.warn(
                f"The stream's length was reported to be {self._reported}, but {position.done} "
                "batches have been fetched. With workers, each one reads its own copy.",
                stacklevel=4,
            )
            self._reported = None

    def _end(self) -> None:
        self._position.between = True
        if self._engine.cache:
            self._engine.cache.end_epoch()
        if self._epoch.settings.persistent:
            self._close_source()
        else:
            self.shut_down()

    def shut_down(self) -> None:
        self._close_source()
        epoch = self._epoch
        if epoch.pool:
            epoch.pool.close()
        epoch.pool = epoch.copy = None

    def _close_source(self) -> None:
        self._source.close()
        buffers.epoch_ended()

    def __del__(self, is_finalizing: Any = sys.is_finalizing) -> None:
        if hasattr(self, "_source") and not is_finalizing():
            self.shut_down()
