"""Keeps stoker's engine in a loader that accelerate rebuilds as torch's own."""

import sys
from collections.abc import Callable, Iterator
from functools import wraps
from typing import Any

from torch.utils import data

from stoker.compat import loading
from stoker.loader.engine import Engine
from stoker.loader.execution.settings import Options
from stoker.loader.iterator import Batches
from stoker.loader.swap import engine_of

#: The functions that rebuild a loader, and the modules that hold them under those names.
REBUILDERS = ("prepare_data_loader", "skip_first_batches")
HOLDERS = ("accelerate", "accelerate.data_loader", "accelerate.accelerator", "transformers.trainer")


class Adopted(loading.LoaderBase[Any]):
    """It has no `state_dict`, which accelerate would call for each batch, as torchdata's."""

    _stoker_options: Options

    def _new_iterator(self) -> Iterator[Any]:
        return Batches(engine_of(self), self)

    @property
    def dl_state_dict(self) -> dict[str, Any]:
        """What `state_dict()` of accelerate's wrapper returns."""
        return engine_of(self).state()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        engine_of(self).load(self, state_dict)


def keep_engines() -> None:
    """Does nothing unless accelerate has been imported, and nothing to other loaders."""
    for module in filter(None, map(sys.modules.get, HOLDERS)):
        for name in REBUILDERS:
            function = vars(module).get(name)
            if function is not None and not hasattr(function, "keeps_engine"):
                setattr(module, name, _keeping(function))


def _keeping(rebuild: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(rebuild)
    def keeping(dataloader: Any, *args: Any, **kwargs: Any) -> Any:
        rebuilt = rebuild(dataloader, *args, **kwargs)
        old, new = _inner(dataloader), _inner(rebuilt)
        if issubclass(type(old), loading.LoaderBase) and type(new) is data.DataLoader:
            object.__setattr__(new, "__class__", Adopted)
            new._stoker_options = old._stoker_options
            vars(new)[Engine.KEPT_AS] = engine_of(old)
        return rebuilt

    vars(keeping)["keeps_engine"] = True
    return keeping


def _inner(loader: Any) -> Any:
    return vars(loader).get("base_dataloader", loader)
