"""Frameworks that take batches from a loader before they train on them, or leave an epoch early.

A checkpoint must say how far the training has got, and not how far the loader has.
"""

import sys
import weakref
from types import FrameType
from typing import Any

#: How many callers of `iter(loader)` are looked at.
MAX_FRAMES = 24
_LIGHTNING = ("lightning.pytorch.loops.", "pytorch_lightning.loops.")


class Consumer:
    """A plain loop, which uses each batch that it takes."""

    @property
    def reach(self) -> int:
        """The most batches that may have been taken and not yet used."""
        return 0

    def unused(self, taken: int, ended: bool) -> int:
        """How many of the batches that were taken the training has not reached."""
        return 0

    def is_done(self) -> bool:
        """Whether the training has finished this epoch, though batches may be left."""
        return False

    def next_epoch(self) -> int | None:
        """What the framework will give the sampler's `set_epoch`, but only after `iter()`."""
        return None


class _Lightning(Consumer):
    def __init__(self, trainer: Any) -> None:
        self._trainer = weakref.ref(trainer)
        self._fetcher = weakref.ref(trainer.fit_loop._data_fetcher)

    @property
    def reach(self) -> int:
        """It reads ahead to find the last batch, and so only where it has no length."""
        fetcher = self._fetcher()
        return (
            getattr(fetcher, "prefetch_batches", 0) if getattr(fetcher, "length", 0) is None else 0
        )

    def unused(self, taken: int, ended: bool) -> int:
        return 0 if ended else min(taken, self.reach)

    def is_done(self) -> bool:
        if (trainer := self._trainer()) is None:
            return False
        progress = trainer.fit_loop.epoch_loop.batch_progress
        return progress.is_last_batch or progress.current.ready >= trainer.num_training_batches

    def next_epoch(self) -> int | None:
        trainer = self._trainer()
        return None if trainer is None else trainer.fit_loop.epoch_progress.current.started


class _Accelerate(Consumer):
    """It takes one batch ahead, or one for each process where the first deals them out."""

    def __init__(self, wrapper: Any) -> None:
        self._wrapper = weakref.ref(wrapper)
        deals = type(wrapper).__name__ == "DataLoaderDispatcher" and not wrapper.split_batches
        self._reach: int = wrapper.state.num_processes if deals else 1

    @property
    def reach(self) -> int:
        return self._reach

    def unused(self, taken: int, ended: bool) -> int:
        wrapper = self._wrapper()
        is_at_end = ended and (wrapper is None or wrapper.end_of_dataloader)
        return 0 if is_at_end or not taken else (taken - 1) % self.reach + 1


def calling() -> Consumer:
    """The one that is calling `iter(loader)`."""
    frame: FrameType | None = sys._getframe(1)
    for _ in range(MAX_FRAMES):
        if frame is None:
            break
        module = frame.f_globals.get("__name__") or ""
        try:
            if module == "accelerate.data_loader" and frame.f_code.co_name == "__iter__":
                if hasattr(wrapper := frame.f_locals["self"], "end_of_dataloader"):
                    return _Accelerate(wrapper)
            elif module.startswith(_LIGHTNING) and module.endswith("_loop"):
                is_training = module.endswith(("fit_loop", "training_epoch_loop"))
                return _Lightning(frame.f_locals["self"].trainer) if is_training else Consumer()
        except (AttributeError, KeyError):  # Its private names have changed.
            break
        frame = frame.f_back
    return Consumer()
