"""What the planner tells the engine: how one epoch's batches are made."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
import torch
from numpy.typing import NDArray

if TYPE_CHECKING:
    from stoker.loader.cache import Cache

Rows = NDArray[np.int64]
#: Gives a contiguous tensor to fill, whose storage covers only itself. Safe on any thread.
Allocate = Callable[[Sequence[int], torch.dtype], torch.Tensor]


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


class Reader(Protocol):
    """Makes a collated batch, or one field of it, with no user code.

    Rows are in range and not negative. Random draws come from `generator`, in the order in which
    the dataset itself would make them. Several threads may read at once, each with a generator of
    its own. After any exception `generator` is as it was, and the engine fetches that batch the
    ordinary way, which raises the user's own error or gives the right data.
    """

    def __call__(self, rows: Rows, generator: torch.Generator) -> Any: ...


class NotKnown(Exception):
    """A piece can't be proved to be the same work. The message says why, for `explain()`."""


@dataclass(frozen=True)
class Plan:
    #: Level 1: reads whole batches. None if user code has to run.
    read: Reader | None = None
    #: Level 2: entered around each batch's `dataset[key]` calls, on the thread that makes them.
    shortcuts: Callable[[], AbstractContextManager[object]] = nullcontext
    #: What is fast, and why the rest is not: one sentence each.
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Unscaled:
    """A uint8 batch of images, with the steps that make it what the user's pipeline returns."""

    pixels: torch.Tensor
    finish: Callable[[torch.Tensor], torch.Tensor]
