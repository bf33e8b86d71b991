"""Notices when a transform is edited after it was fused, as in multi-scale training."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from stoker.transforms.steps.builder import translator_of


class Watch:
    """The attributes and classes of the known steps among these, nested ones included."""

    def __init__(self, steps: list[Any]) -> None:
        known = list(_known_steps(steps))
        self._live: list[Any] = [vars(step) for step in known]
        # Compose's own method is stoker's during a fetch, and replaced.py looks after it.
        kinds = {type(step) for step in known if type(step).__name__ != "Compose"}
        self._live += map(vars, kinds)
        self._copied = [{k: _copy(value) for k, value in own.items()} for own in self._live]
        values = (value for own in self._live for value in own.values())
        self._arrays = [(v, v.tolist()) for v in values if isinstance(v, np.ndarray | torch.Tensor)]

    def is_current(self) -> bool:
        try:
            same = self._live == self._copied
        except (RuntimeError, ValueError):  # An array has been replaced by another.
            return False
        return same and all(array.tolist() == values for array, values in self._arrays)


def _known_steps(steps: list[Any]) -> Iterator[Any]:
    for step in filter(translator_of, steps):
        yield step
        if type(members := getattr(step, "transforms", None)) is torch.nn.ModuleList:
            yield members
        yield from _known_steps(list(getattr(step, "transforms", ())))


def _copy(value: Any) -> Any:
    return value.copy() if isinstance(value, list | dict) else value
