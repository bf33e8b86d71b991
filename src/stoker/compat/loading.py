"""The parts of torch's DataLoader that stoker's own builds on."""

import random
import warnings
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from functools import cache
from operator import attrgetter
from typing import Any, TypeVar

import numpy as np
import torch
from torch.utils import data
from torch.utils.data import _utils
from torch.utils.data._utils import collate as _collate

T_co = TypeVar("T_co", covariant=True)

use_torchs_iterator: ContextVar[bool] = ContextVar("use_torchs_iterator", default=False)
#: The private names in this module, under `torch`. If one is missing, loaders run on torch's code.
PRIVATE_NAMES = (
    "utils.data.DataLoader._get_iterator",
    "utils.data.DataLoader._index_sampler",
    "utils.data.DataLoader._auto_collation",
    "utils.data._utils.collate.collate_tensor_fn",
    "utils.data._utils.collate.collate_numpy_array_fn",
    "utils.data._utils.pin_memory.pin_memory",
    "utils.data._utils.worker._generate_state",
    "utils.data._utils.worker._worker_info",
    "multiprocessing._set_thread_name",
)
#: What stoker's engine does in its own way, under `torch.utils.data._utils`.
BYPASSED = (
    "fetch._MapDatasetFetcher.fetch",
    "fetch._IterableDatasetFetcher.fetch",
    "collate.collate",
)
# torch documents these two, though they are in a private module.
collate = _collate.collate
collate_rules = _collate.default_collate_fn_map
stock_tensor_rule: Any = getattr(_collate, "collate_tensor_fn", None)
stock_array_rule: Any = getattr(_collate, "collate_numpy_array_fn", None)


@cache
def missing_name() -> str | None:
    """The self-check for this module."""
    for name in (*PRIVATE_NAMES, *(f"utils.data._utils.{name}" for name in BYPASSED)):
        try:
            attrgetter(name)(torch)
        except AttributeError:
            return f"torch.{name}"
    return None


class LoaderBase(data.DataLoader[T_co]):
    """torch's loader with another iterator. Persistent workers live in `_iterator`, as in torch."""

    def _new_iterator(self) -> Iterator[Any]:
        raise NotImplementedError

    def _get_iterator(self) -> Any:
        return super()._get_iterator() if needs_torchs_iterator(self) else self._new_iterator()


class IteratorBase:
    """What `DataLoader.__iter__` asks of an iterator whose workers persist."""

    def restart(self, loader: data.DataLoader[Any]) -> None:
        raise NotImplementedError

    def _reset(self, loader: data.DataLoader[Any], first_iter: bool = False) -> None:
        self.restart(loader)

    def shut_down(self) -> None:
        raise NotImplementedError

    def _shutdown_workers(self) -> None:
        """Private in torch, yet scripts and frameworks call it."""
        self.shut_down()

    # Scripts read these two as well.
    _num_yielded = property(attrgetter("delivered"))
    _dataset = property(attrgetter("dataset"))


def replace_iterators(make: Callable[[data.DataLoader[Any]], Iterator[Any]]) -> None:
    own = data.DataLoader._get_iterator

    def get_iterator(loader: data.DataLoader[Any]) -> Any:
        return own(loader) if needs_torchs_iterator(loader) else make(loader)

    data.DataLoader._get_iterator = get_iterator  # type: ignore[method-assign,assignment]


def untyped_storage(storage: Any) -> torch.UntypedStorage:
    return storage._untyped_storage


def typed_storage(storage: torch.UntypedStorage, dtype: torch.dtype) -> Any:
    return torch.storage.TypedStorage(wrap_storage=storage, dtype=dtype, _internal=True)


def needs_torchs_iterator(loader: data.DataLoader[Any]) -> str | None:
    """Why stoker's engine can't run this loader, if it can't."""
    if use_torchs_iterator.get():
        return "it is being compared with torch"
    if name := missing_name():
        return f"this version of torch has no {name}"
    for name in BYPASSED:
        home = getattr(attrgetter(name)(_utils), "__globals__", {}).get("__name__", "")
        if not home.startswith(("torch.", "stoker.")):
            return f"the program has replaced torch's {name}"
    if isinstance(loader.dataset, data.IterDataPipe | data.MapDataPipe):
        return "its dataset is a DataPipe"
    context = loader.multiprocessing_context
    if context is not None and not context.Process.__module__.startswith("multiprocessing."):
        return f"its workers are started by {type(context).__name__}, and may not be processes"
    return None


def has_own_iterator(loader: data.DataLoader[Any]) -> bool:
    """Whether a subclass builds an iterator of its own, as torchdata's StatefulDataLoader does."""
    owner = next(kind for kind in type(loader).__mro__ if "_get_iterator" in vars(kind))
    return owner not in (data.DataLoader, LoaderBase)


def index_sampler(loader: data.DataLoader[Any]) -> Any:
    return loader._index_sampler


def is_batched(loader: data.DataLoader[Any]) -> bool:
    return bool(loader._auto_collation)


def reported_length(loader: data.DataLoader[Any]) -> int | None:
    """A stream's length, if `len(loader)` was ever asked."""
    return loader._IterableDataset_len_called


def can_pin() -> bool:
    """Whether `pin_memory=True` has any effect here. Warns as torch does if it has none."""
    if not torch.accelerator.is_available():
        reason = "no accelerator is found, then"
    elif torch.backends.mps.is_available():
        reason = "not supported on MPS now,"
    else:
        return True
    warnings.warn(
        f"'pin_memory' argument is set as true but {reason} device pinned memory won't be used.",
        stacklevel=2,
    )
    return False


def pin(batch: Any) -> Any:
    return _utils.pin_memory.pin_memory(batch)


def device_adopter(device: torch.device | None) -> Callable[[], None]:
    """A function that gives another thread this device, or this thread's, in place of device 0."""
    is_named = device is not None and device.type == "cuda" and device.index is not None
    index = device.index if device and is_named else torch.accelerator.current_device_index()
    return lambda: torch.accelerator.set_device_index(index)


class WatchedWorkerInfo(_utils.worker.WorkerInfo):
    """Notes whether any code has asked which worker it runs in."""

    asked = False

    def __getattribute__(self, name: str) -> Any:
        if name in ("id", "num_workers", "seed", "dataset"):
            WatchedWorkerInfo.asked = True
        return super().__getattribute__(name)


def become_worker(worker_id: int, workers: int, base_seed: int, dataset: Any) -> None:
    """Set this process up as torch sets up a worker, with the same seeds."""
    torch.multiprocessing._set_thread_name("stoker_worker")
    torch.set_num_threads(1)
    seed = base_seed + worker_id
    random.seed(seed)
    torch.manual_seed(seed)
    np.random.seed(_utils.worker._generate_state(base_seed, worker_id))
    info = WatchedWorkerInfo(id=worker_id, num_workers=workers, seed=seed, dataset=dataset)
    _utils.worker._worker_info = info
    WatchedWorkerInfo.asked = False
