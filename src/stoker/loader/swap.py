"""`stoker.enable` and `stoker run --fast`: torch's own loaders run on stoker's engine."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Literal

from torch.utils.data import DataLoader

from stoker.compat import loading, observing
from stoker.loader.engine import Engine
from stoker.loader.execution.settings import Options
from stoker.loader.iterator import Batches

_swapped = False
#: Options that take the place of every loader's own.
_overrides: dict[str, Any] = {}


def enable(
    *,
    num_workers: int | Literal["auto"] | None = None,
    threads: int | Literal["auto"] | None = None,
    cache: bool | int | float | str | None = None,
    cache_dir: str | os.PathLike[str] | None = None,
    cache_dir_size: int | float | str | None = None,
) -> None:
    """Run every DataLoader in this process on stoker's engine, as `stoker run --fast` does.

    That includes subclasses, and loaders that libraries build. Each option that is given takes the
    place of every loader's own, and has the meaning that it has for `stoker.DataLoader`.
    """
    global _swapped, _overrides
    given = {
        "num_workers": num_workers,
        "threads": threads,
        "cache": cache,
        "cache_dir": cache_dir,
        "cache_dir_size": cache_dir_size,
    }
    overrides: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
    checked = Options(**overrides)
    _overrides = {name: getattr(checked, name) for name in overrides}
    if not _swapped:
        _swapped = True
        loading.replace_iterators(_iterate)


def swap_in() -> None:
    """The same, with the options as they are."""
    enable(**_overrides)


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
    options = vars(loader).get("_stoker_options") or Options()
    return Engine.of(loader, replace(options, **_overrides) if _overrides else options)


def _iterate(loader: DataLoader[Any]) -> Iterator[Any]:
    return Batches(engine_of(loader), loader)
