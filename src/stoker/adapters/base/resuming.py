"""How a library's training loop and streams take part in a resume."""

from types import FrameType
from typing import Any


class Consumer:
    """A training loop, which a checkpoint must follow. This one uses each batch that it takes."""

    #: Whether the program can put the global generators back when it resumes. If not, stoker does.
    restores_generators = True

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

    def epoch(self) -> int | None:
        """Its own count of epochs, if it keeps one that its checkpoints leave out."""
        return None

    def resume_at(self, epoch: int | None) -> None:
        """Take that count back."""

    def unloaded_state(self, loader: Any) -> dict[str, Any] | None:
        """The loader's state in the checkpoint that it resumes from, if it has not loaded it."""
        return None


class Resumes:
    def end_resumed_epoch(self, stream: Any) -> None:
        """Make one of the library's streams start its next epoch from the beginning."""

    def consumer(self, frame: FrameType) -> Consumer | None:
        """The loop that a frame of the library's runs, if it is calling `iter(loader)`."""
        return None
