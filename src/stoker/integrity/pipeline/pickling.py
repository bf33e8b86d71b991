"""Whether a loader can be sent to a worker that is not forked, and its batches sent back."""

import pickle
import sys
from types import FunctionType
from typing import Any

import numpy as np
import torch

from stoker.inspection.code import module_of
from stoker.inspection.datasets import walk
from stoker.processes.errors import one_line


def unpicklable_part(loader: Any) -> str | None:
    """The first part that can't be sent, and why."""
    for name in ("dataset", "collate_fn", "worker_init_fn"):
        if failure := _failure(getattr(loader, name)):
            culprits = (p.name for p in walk(getattr(loader, name), name) if _is_culprit(p.value))
            return f"{next(culprits, name)} can't be pickled ({failure})"
    return None


class _DryRunPickler(pickle.Pickler):
    """Tells whether something pickles, without the cost of its arrays."""

    def __init__(self, is_batch: bool) -> None:
        super().__init__(self, pickle.HIGHEST_PROTOCOL)
        self.is_batch = is_batch

    def write(self, data: Any) -> None:
        pass

    def persistent_id(self, value: Any) -> int | None:
        shared = module_of(type(value)).startswith("multiprocessing")
        if self.is_batch and isinstance(value, torch.Tensor) and value.grad_fn:
            raise pickle.PicklingError("it is part of an autograd graph")
        is_array = isinstance(value, np.ndarray) and not (self.is_batch and value.dtype.hasobject)
        return 0 if shared or is_array or isinstance(value, torch.Tensor) else None

    def reducer_override(self, value: Any) -> Any:
        is_mains = isinstance(value, type | FunctionType) and value.__module__ == "__main__"
        if is_mains and not self.is_batch and not hasattr(sys.modules["__main__"], "__file__"):
            raise pickle.PicklingError(f"{value.__name__} is in no file that a worker can import")
        return NotImplemented


def _is_culprit(value: Any) -> bool:
    is_leaf = type(value).__name__ == "function" or not hasattr(value, "__dict__")
    return is_leaf and not isinstance(value, list | tuple | dict) and bool(_failure(value))


def send_error(batch: Any) -> Exception | None:
    """What a worker would meet in sending this back."""
    return _error(batch, is_batch=True)


def _failure(value: Any) -> str | None:
    return one_line(error) if (error := _error(value, is_batch=False)) else None


def _error(value: Any, is_batch: bool) -> Exception | None:
    try:
        _DryRunPickler(is_batch).dump(value)
    except Exception as error:  # Pickling runs the user's code.
        return error
    return None
