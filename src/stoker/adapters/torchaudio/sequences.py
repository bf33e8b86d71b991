"""The first steps of an `nn.Sequential`, cached as one call, so only their last result is kept."""

from collections.abc import Callable
from functools import partial
from itertools import takewhile
from typing import Any

from stoker.adapters.torchaudio.calls import TRANSFORMS
from stoker.patching.pure_calls import kept


def forward(original: Callable[..., Any], sequence: Any, /, *args: Any, **kwargs: Any) -> Any:
    steps = list(sequence)
    first = list(takewhile(_is_pure, steps))
    if len(first) < 2 or len(args) != 1 or kwargs:
        return original(sequence, *args, **kwargs)
    value = kept("torchaudio.transforms", (first, args), partial(_through, first, *args))
    return _through(steps[len(first) :], value)


def _is_pure(step: Any) -> bool:
    return type(step).__module__.startswith("torchaudio.") and type(step).__name__ in TRANSFORMS


def _through(steps: list[Any], value: Any) -> Any:
    for step in steps:
        value = step(value)
    return value
