"""accelerate."""

import weakref
from types import FrameType
from typing import Any

from stoker.adapters.base import Adapter, Consumer


class _PreparedLoader(Consumer):
    """It takes one batch ahead, or one for each process where the first deals them out."""

    def __init__(self, wrapper: Any) -> None:
        self._wrapper = weakref.ref(wrapper)
        deals = type(wrapper).__name__ == "DataLoaderDispatcher" and not wrapper.split_batches
        self._reach: int = wrapper.state.num_processes if deals else 1
        self._epoch: int = wrapper.iteration

    @property
    def reach(self) -> int:
        return self._reach

    def unused(self, taken: int, ended: bool) -> int:
        wrapper = self._wrapper()
        is_at_end = ended and (wrapper is None or wrapper.end_of_dataloader)
        return 0 if is_at_end or not taken else (taken - 1) % self.reach + 1

    def epoch(self) -> int | None:
        return self._epoch

    def resume_at(self, epoch: int | None) -> None:
        if (wrapper := self._wrapper()) is not None and epoch is not None and self._epoch < epoch:
            wrapper.set_epoch(epoch)
            self._epoch = epoch


class Accelerate(Adapter):
    def consumer(self, frame: FrameType) -> Consumer | None:
        wrapper = frame.f_locals.get("self") if frame.f_code.co_name == "__iter__" else None
        return _PreparedLoader(wrapper) if hasattr(wrapper, "end_of_dataloader") else None


ADAPTER = Accelerate
