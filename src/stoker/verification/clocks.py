"""Makes a library that takes its seeds from the clock repeat its draws, on both sides."""

import sys
from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any

from torch.utils.data import IterableDataset

from stoker.adapters.registry import loaded

#: The bytes are empty, as no others have the same `hash` in every process.
_FIXED = {"time": 0.0, "time_ns": 0, "getpid": 0, "urandom": b""}


class _Stopped:
    """Takes the place of `time` or `os` in a module. Only the named functions see a difference."""

    def __init__(self, real: str, functions: list[str]) -> None:
        self._real, self._functions = import_module(real), functions

    def __getattr__(self, name: str) -> Any:
        if name in _FIXED and sys._getframe(1).f_code.co_qualname in self._functions:
            return lambda *_: _FIXED[name]
        return getattr(self._real, name)


def clock_seeded(dataset: Any) -> dict[str, str]:
    """The functions that may seed this stream from the clock, as adapters name them."""
    adapters = loaded() if isinstance(dataset, IterableDataset) else ()
    return {module: names for each in adapters for module, names in each.clock_seeded.items()}


def stop(functions: Mapping[str, str]) -> None:
    """For the rest of this process, which must be a disposable one."""
    for module, names in functions.items():
        variables = vars(import_module(module))
        for real in variables.keys() & {"time", "os"}:
            variables[real] = _Stopped(real, names.split())


def stop_in_worker(
    functions: Mapping[str, str], own: Callable[[int], None] | None, worker_id: int
) -> None:
    """A `worker_init_fn`, as a worker that is not forked imports the library anew."""
    stop(functions)
    if own:
        own(worker_id)
