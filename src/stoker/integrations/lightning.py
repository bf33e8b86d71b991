"""A Lightning callback that logs the wait for data."""

import sys
from importlib import import_module
from typing import Any

from stoker.integrations.metrics import ProfilingCallback

# Its two packages don't take each other's callbacks.
_IS_OLDER = "pytorch_lightning" in sys.modules and "lightning.pytorch" not in sys.modules
_Callback: Any = import_module("pytorch_lightning" if _IS_OLDER else "lightning.pytorch").Callback


class StokerCallback(ProfilingCallback, _Callback):
    """Logs every `log_every_n_steps`, and prints the profile at the end.

    It is kept as `.profile`.
    """

    def setup(self, trainer: Any, pl_module: Any, stage: str) -> None:
        if stage == "fit":
            self.start()

    def on_train_batch_end(self, trainer: Any, *_: Any, **__: Any) -> None:
        is_due = trainer.log_every_n_steps and trainer.global_step % trainer.log_every_n_steps == 0
        if is_due and (metrics := self.metrics()):
            for logger in trainer.loggers:
                logger.log_metrics(metrics, step=trainer.global_step)

    def teardown(self, *_: Any, **__: Any) -> None:
        self.stop()

    on_exception = teardown
