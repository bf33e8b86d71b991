"""Compares a fused program with torchvision: its first result in a process, and a few more."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.overrides import TorchFunctionMode

from stoker import spot_checks
from stoker.compat.generator import same_place
from stoker.fallback import Tally
from stoker.transforms.program import Program

ALLOWED_LEVELS = 2.01
_DRAWING = {torch.rand, torch.randint, torch.randperm, torch.Tensor.uniform_}


def is_due(program: Program, images: int) -> bool:
    """Call before a program runs on this many images. Raises Fallback if it was turned off."""
    return spot_checks.is_due(program.outline, images)


def check(
    program: Program,
    transforms: Sequence[Any],
    image: Callable[[], Any],
    run: Callable[[torch.Generator], Any],
    tally: Tally,
) -> None:
    """Turn the program off, and raise Fallback, unless `run` gives what `transforms` give.

    Neither side draws from the global generator.
    """
    ours, theirs = (torch.Generator().manual_seed(0) for _ in range(2))
    got = wanted = None
    with suppress(Exception):  # The real work then meets the same error.
        got, value = run(ours), image()
        with DrawingFrom(theirs):
            for transform in transforms:
                value = transform(value)
        wanted = value
    if got is None or wanted is None:
        spot_checks.try_again(program.outline)
    elif difference := _difference(program, got, wanted, ours, theirs):
        names = ", ".join(type(transform).__name__ for transform in transforms)
        what = f"fused {names}"
        raise spot_checks.turn_off(program.outline, what, "torchvision", difference, tally)


def _difference(
    program: Program, got: Any, wanted: Any, ours: torch.Generator, theirs: torch.Generator
) -> str | None:
    got, wanted = (
        torch.tensor(np.asarray(x)) if isinstance(x, Image.Image) else x for x in (got, wanted)
    )
    if not same_place(ours.get_state(), theirs.get_state()):
        return "torchvision makes other random draws"
    if not torch.is_tensor(wanted) or (got.shape, got.dtype) != (wanted.shape, wanted.dtype):
        return "torchvision gives another type or shape"
    levels = float((got.double() - wanted.double()).abs().max()) / program.level
    return f"its pixels differ by {levels:.0f} levels" if levels > ALLOWED_LEVELS else None


class DrawingFrom(TorchFunctionMode):
    """On this thread alone, draws come from a given generator."""

    def __init__(self, generator: torch.Generator) -> None:
        super().__init__()
        self._generator = generator

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        more = {"generator": self._generator} if func in _DRAWING else {}
        return func(*args, **(kwargs or {}) | more)
