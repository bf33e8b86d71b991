"""What the planner tells the engine: how one epoch's batches are made."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from stoker.loader.fallback import Tally

if TYPE_CHECKING:
    from stoker.loader.cache import Cache

Rows = NDArray[np.int64]
#: Gives a contiguous tensor to fill, whose storage covers only itself. Safe on any thread.
Allocate = Callable[[Sequence[int], torch.dtype], torch.Tensor]
#: Makes a collated batch, or one field of it, with no user code; or a `Pending` one if it draws.
#: Rows are not negative, and several threads may read at once. It raises `Fallback` for rows that
#: it doesn't cover. After any exception the engine fetches that batch the ordinary way, which
#: gives the right data or raises the user's own error.
Reader = Callable[[Rows], Any]


def fresh(shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
    return torch.empty(shape, dtype=dtype, device="cpu")


@dataclass(frozen=True)
class Resources:
    """What known code may use, in the process where it runs."""

    allocate: Allocate = fresh
    #: Threads that one batch may be spread over, the calling one included.
    threads: int = 1
    cache: "Cache | None" = None
    #: Whether images may stay uint8, as `Unscaled`, to be finished on the device.
    finish_on_device: bool = False
    #: Batches that are read at once, which keeps threads busy for less overhead than spreading.
    ahead: int = 0
    tally: Tally = field(default_factory=Tally)


class Pending(NamedTuple):
    """A batch, or a part of one, that waits for its random draws. They are made in sample order."""

    #: Draws for this many more samples, from a copy of a generator's state.
    draw: Callable[[int, torch.Tensor], None]
    #: Gives the value, once all have been drawn for.
    finish: Callable[[], Any]


def finished(value: Any) -> Any:
    return value.finish() if type(value) is Pending else value


def assembled(build: Callable[[list[Any]], Any], fields: list[Any]) -> Any:
    """`build(fields)`, put off if one of the fields is pending."""
    for each in fields:
        if type(each) is Pending:
            return Pending(each.draw, lambda: build(list(map(finished, fields))))
    return build(fields)


class NotKnown(Exception):
    """A piece can't be proved to be the same work. The message says why, for `explain()`."""


def always() -> bool:
    return True


@dataclass(frozen=True)
class Plan:
    #: Level 1: reads whole batches. None if user code has to run.
    read: Reader | None = None
    #: Level 2: entered around each batch's `dataset[key]` calls, on the thread that makes them.
    shortcuts: Callable[[], AbstractContextManager[object]] = nullcontext
    #: What is fast, and why the rest is not: one sentence each.
    notes: tuple[str, ...] = ()
    #: Whether all that `read` rests on is as it was. Ask just before each read.
    is_current: Callable[[], bool] = always
    draws: bool = False
    #: Whether `read` only copies from this process's memory, and gives each row the same values
    #: whatever other rows are read with it. Only found out for reading ahead.
    light: bool = False
    #: Whether `read` points into tensors, whose memory another thread could move during a read.
    borrows: bool = False


@dataclass(frozen=True)
class Unscaled:
    """A uint8 batch of images, with the steps that make it what the user's pipeline returns."""

    pixels: torch.Tensor
    finish: Callable[[torch.Tensor], torch.Tensor]
