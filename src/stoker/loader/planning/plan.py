"""What the planner tells the engine: how one epoch's batches are made."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import torch

from stoker.reading import Reader


def always() -> bool:
    return True


@dataclass(frozen=True)
class Plan:
    #: Level 1: reads whole batches. None if user code has to run.
    read: Reader | None = None
    #: Level 2: entered around each batch's `dataset[key]` calls, on the thread that makes them.
    patched: Callable[[], AbstractContextManager[object]] = nullcontext
    #: Level 2: quicker ways to do the work of `__getitems__`, and of the `collate_fn`.
    fetch: Callable[[Any], Any] | None = None
    collate: Callable[[Any], Any] | None = None
    #: What is fast, and why the rest is not: one sentence each.
    notes: tuple[str, ...] = ()
    #: Whether all that `read` rests on is as it was. Ask just before each read. With no
    #: reader, whether all that stood in the way of one is.
    is_current: Callable[[], bool] = always
    #: The same, but for names that were bound to other objects, which a worker would not see.
    is_intact: Callable[[], bool] = always
    draws: bool = False
    #: Whether `read` only copies from this process's memory, and gives each row the same values
    #: whatever other rows are read with it. Only found out for reading ahead.
    light: bool = False
    #: Whether `read` only gathers and converts numbers, so that a snapshot of them may stand in
    #: for workers.
    gathers: bool = False
    #: Whether `read` calls other code, which may draw from the global generators. It then runs
    #: only where the user's code would.
    uses_globals: bool = False
    #: Whether `read` points into tensors, whose memory another thread could move during a read.
    borrows: bool = False


@dataclass(frozen=True)
class Unscaled:
    """A uint8 batch of images, with the steps that make it what the user's pipeline returns."""

    pixels: torch.Tensor
    finish: Callable[[torch.Tensor], torch.Tensor]
