"""The loaders of Hugging Face's Trainer."""

import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from types import FrameType
from typing import Any

from stoker.adapters.base import Adapter
from stoker.splits import Role


class TrainerLoaders(Adapter):
    def later_loaders(self, stack: Sequence[FrameType]) -> Iterator[tuple[Role, Callable[[], Any]]]:
        if (module := sys.modules.get("transformers.trainer")) is None:
            return
        owners = {f.f_code.co_name: f.f_locals.get("self") for f in stack}
        running = {name: o for name, o in owners.items() if issubclass(type(o), module.Trainer)}
        trainer: Any = next(iter(running.values()), None)
        if trainer is None:
            return
        if "train" not in running and trainer.train_dataset is not None:
            yield "train", trainer.get_train_dataloader
        if "evaluate" not in running and (held := trainer.eval_dataset) is not None:
            for name in held if isinstance(held, dict) else [None]:
                yield "val", partial(trainer.get_eval_dataloader, name)
