"""Lets a profiler see how batches are made, without changing how."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

#: Takes a stage ("batch", "sample", "collate" or "send") and its function; gives the one to call.
Wrap = Callable[[str, Callable[..., Any]], Callable[..., Any]]
#: Called once where batches are made, with the worker's id (None in the main process) and dataset.
Observer = Callable[[int | None, Any], Wrap]

current: ContextVar[Observer | None] = ContextVar("observer", default=None)


@contextmanager
def observed(observer: Observer) -> Iterator[None]:
    """Show this picklable observer the iterators that are made inside the block."""
    token = current.set(observer)
    try:
        yield
    finally:
        current.reset(token)


def unwrapped(stage: str, function: Callable[..., Any]) -> Callable[..., Any]:
    return function
