"""`stoker run --fast`: torch's own loaders run on stoker's engine."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from torch.utils.data import DataLoader

from stoker.compat import loading, observing
from stoker.loader.engine import Engine
from stoker.loader.execution.settings import Options
from stoker.loader.iterator import Batches

_swapped = False


def swap_in() -> None:
    """For the rest of the process, subclasses and loaders that frameworks rebuild included."""
    global _swapped
    _swapped = True
    loading.replace_iterators(_iterate)


@contextmanager
def on_torchs_iterator() -> Iterator[None]:
    """Iterators that are made inside the block are torch's own, for every loader."""
    token = loading.use_torchs_iterator.set(True)
    try:
        yield
    finally:
        loading.use_torchs_iterator.reset(token)


def runs_on_engine(loader: DataLoader[Any]) -> bool:
    return is_asked_for(loader) and not passed_over(loader)


def is_asked_for(loader: DataLoader[Any]) -> bool:
    return _swapped or issubclass(type(loader), loading.LoaderBase)


def left_alone(loader: DataLoader[Any] | None, iterator: Any) -> str | None:
    """Why an iterator is not stoker's, though that was asked for. Its loader may be unknown."""
    if loader is not None:
        return passed_over(loader) if is_asked_for(loader) else None
    kind = type(iterator)
    is_loaders = _swapped and issubclass(kind, observing.ITERATOR)
    return f"its iterator is {kind.__module__}.{kind.__name__}" if is_loaders else None


def passed_over(loader: DataLoader[Any]) -> str | None:
    """Why a loader keeps its own iterator, if it does."""
    if loading.has_own_iterator(loader):
        return f"{type(loader).__name__} builds an iterator of its own"
    return loading.needs_torchs_iterator(loader)


def engine_of(loader: DataLoader[Any]) -> Engine:
    return Engine.of(loader, vars(loader).get("_stoker_options") or Options())


def _iterate(loader: DataLoader[Any]) -> Iterator[Any]:
    return Batches(engine_of(loader), loader)
