"""Lightning."""

import weakref
from collections.abc import Callable, Iterator, Sequence
from types import FrameType
from typing import Any

from stoker.adapters.base import Adapter, Consumer
from stoker.inspection.code import is_user_file
from stoker.splits import Role


class _FitLoop(Consumer):
    restores_generators = False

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

    def unloaded_state(self, loader: Any) -> dict[str, Any] | None:
        """It loads none from a checkpoint that was written at an epoch's end."""
        if (trainer := self._trainer()) is None:
            return None
        loaders = trainer.fit_loop._combined_loader.flattened
        stateful = (each for each in loaders if hasattr(each, "load_state_dict"))
        pairs = zip(stateful, trainer.fit_loop._combined_loader_states_to_load, strict=False)
        return next((state for each, state in pairs if each is loader), None)


class Lightning(Adapter):
    def consumer(self, frame: FrameType) -> Consumer | None:
        module = frame.f_globals["__name__"]
        if ".loops." not in module or not module.endswith("_loop"):
            return None
        is_training = module.endswith(("fit_loop", "training_epoch_loop"))
        return _FitLoop(frame.f_locals["self"].trainer) if is_training else Consumer()

    def later_loaders(self, stack: Sequence[FrameType]) -> Iterator[tuple[Role, Callable[[], Any]]]:
        """The test loader counts only if the script goes on to call `test`."""
        for frame in stack:
            is_ours = frame.f_globals.get("__name__", "").startswith(f"{self.library}.")
            if is_ours and frame.f_code.co_name == "_fit_impl":
                trainer = frame.f_locals["self"]
                validation, test = trainer.fit_loop.epoch_loop.val_loop, trainer.test_loop
                if trainer.enable_validation and validation._combined_loader is None:
                    yield "val", validation._data_source.dataloader
                own = (f.f_code for f in stack if is_user_file(f.f_code.co_filename))
                if any("test" in code.co_names for code in own) and test._data_source.is_defined():
                    yield "test", test._data_source.dataloader


ADAPTER = Lightning
