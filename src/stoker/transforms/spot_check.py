"""Compares a fused program with torchvision: its first result in a process, and a few more."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.overrides import TorchFunctionMode

from stoker.compat.generator import same_place
from stoker.fallback import Fallback, Tally
from stoker.transforms.program import Program

#: A check costs two images' work, so it is made once in this many.
IMAGES_A_CHECK = 20_000
ALLOWED_LEVELS = 2.01
_DRAWING = {torch.rand, torch.randint, torch.randperm, torch.Tensor.uniform_}

_images_left: Counter[str] = Counter()
_turned_off: dict[str, str] = {}


class Mismatch(Exception):
    """The kernels and the library disagree."""


def is_due(program: Program, images: int) -> bool:
    """Call before a program runs on this many images. Raises Fallback if it was turned off."""
    if _turned_off and program.outline in _turned_off:
        raise Fallback(_turned_off[program.outline])
    left = _images_left[program.outline]
    _images_left[program.outline] = (left if left > 0 else IMAGES_A_CHECK) - images
    return left <= 0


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
        with _DrawingFrom(theirs):
            for transform in transforms:
                value = transform(value)
        wanted = value
    if got is None or wanted is None:
        _images_left[program.outline] = 0
    elif difference := _difference(program, got, wanted, ours, theirs):
        names = ", ".join(type(transform).__name__ for transform in transforms)
        _turned_off[program.outline] = text = f"fused {names} differed from torchvision"
        tally.failed(f"Fusing {names}", Mismatch(difference))
        raise Fallback(text)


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


class _DrawingFrom(TorchFunctionMode):
    """On this thread alone, draws come from a given generator."""

    def __init__(self, generator: torch.Generator) -> None:
        super().__init__()
        self._generator = generator

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        more = {"generator": self._generator} if func in _DRAWING else {}
        return func(*args, **(kwargs or {}) | more)
