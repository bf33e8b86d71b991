"""What `iter(loader)` returns."""

import sys
import warnings
from typing import TYPE_CHECKING, Any, NoReturn

from torch.utils.data import DataLoader

from stoker.loader.engine.crew import Crew
from stoker.loader.engine.epoch import Epoch
from stoker.loader.engine.explanation import describe
from stoker.loader.engine.work import Receipt, Source
from stoker.torch_private import loading

if TYPE_CHECKING:
    from stoker.loader.engine.core import Engine


class Batches(loading.IteratorBase):
    """Holds no reference to its loader, so dropping either one stops the workers at once."""

    def __init__(self, engine: "Engine", loader: DataLoader[Any]) -> None:
        self._engine = engine
        self._epoch: Epoch | None = None
        self._crew: Crew | None = None
        self._source: Source
        self.restart(loader)

    def restart(self, loader: DataLoader[Any]) -> None:
        before = self._epoch
        if before:
            self._source.close()
        self._epoch = epoch = Epoch(self._engine, loader, before)
        self._source, self._crew = epoch.open(self._crew)
        self._position, self._stream = epoch.position, epoch.recipe.stream
        self._reported = loading.reported_length(loader)
        self._fresh = True

    def __iter__(self) -> "Batches":
        return self

    def __len__(self) -> int:
        assert self._epoch
        return len(self._epoch.sampler)

    def __getstate__(self) -> NoReturn:
        raise NotImplementedError("a loader's iterator can't be pickled: use loader.state_dict()")

    def __next__(self) -> Any:
        position = self._position
        while not position.between:
            try:
                number, batch, receipt = next(self._source)
            except StopIteration:
                self._end()
                break
            if self._fresh:
                self._fresh, self._engine.resuming = False, None
            if self._stream:
                assert receipt
                self._note_stream(number, receipt)
            elif number == position.done and not position.also:
                position.done += 1
            else:
                position.mark(number)
            if receipt is None or self._accepts(receipt):
                return batch
        raise StopIteration

    def _accepts(self, receipt: Receipt) -> bool:
        assert self._epoch
        if receipt.skipped:
            self._epoch.skips.note(
                receipt, self._position.delivered, self._position.batch_size or 1
            )
        if receipt.error is not None:
            raise receipt.take_error()
        return not receipt.empty

    def _note_stream(self, number: int, receipt: Receipt) -> None:
        position = self._position
        if receipt.reader is not None:
            position.readers[receipt.reader] = number + 1, receipt.stream_state
            position.turn = (receipt.reader + 1) % len(position.readers)
        position.done += not receipt.empty
        if self._reported is not None and position.done > self._reported:
            warnings.warn(
                f"The stream's length was reported to be {self._reported}, but {position.done} "
                "batches have been fetched. With workers, each one reads its own copy.",
                stacklevel=3,
            )
            self._reported = None

    def _end(self) -> None:
        assert self._epoch
        self._engine.resuming = None
        self._position.between = True
        self._source.close()
        if self._crew and not self._epoch.settings.persistent:
            self._crew.close()

    def describe(self) -> list[str]:
        assert self._epoch
        return describe(self._engine, self._epoch.kitchen)

    def shut_down(self) -> None:
        self._source.close()
        if self._crew:
            self._crew.close()

    def __del__(self, is_finalizing: Any = sys.is_finalizing) -> None:
        if hasattr(self, "_source") and not is_finalizing():
            self._source.close()
