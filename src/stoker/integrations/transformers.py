"""A callback for Hugging Face's Trainer that logs the wait for data."""

import sys
from typing import Any

from transformers import TrainerCallback
from transformers.trainer_callback import CallbackHandler

from stoker.integrations.metrics import ProfilingCallback


class StokerCallback(ProfilingCallback, TrainerCallback):
    """Adds to each training log, and prints the profile at the end. It is kept as `.profile`."""

    def on_train_begin(self, *_: Any, **__: Any) -> None:
        _go_first(self)
        self.start()

    def on_log(self, args: Any, state: Any, control: Any, logs: Any = None, **_: Any) -> None:
        if logs is not None and "loss" in logs:
            logs.update(metrics := self.metrics())
            state.log_history[-1].update(metrics)

    def on_train_end(self, *_: Any, **__: Any) -> None:
        self.stop()


def _go_first(callback: StokerCallback) -> None:
    """The trainer calls its loggers before the user's callbacks, so they would miss the metrics."""
    handler = sys._getframe(2).f_locals.get("self")
    if isinstance(handler, CallbackHandler):
        others = [other for other in handler.callbacks if other is not callback]
        handler.callbacks = [callback, *others]
