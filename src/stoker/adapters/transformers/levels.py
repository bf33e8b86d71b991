"""An image processor's last steps, which give each of a channel's 256 levels a float."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from stoker.fallback import need


class Levels:
    """The library computes the table, so the floats are its own to the last bit."""

    def __init__(self, process: Callable[[Any], Any], channels: int, settings: Any) -> None:
        """`process` takes and gives one image of planes. `settings` gives a setting by name."""
        ramp = np.tile(np.arange(256, dtype=np.uint8).reshape(16, 16), (channels, 1, 1))
        table = torch.as_tensor(process(ramp))
        need(
            table.shape == ramp.shape and table.dtype is torch.float32, "it gives no float32 pixels"
        )
        self._table = table.numpy().reshape(channels, 256)
        self._steps: list[tuple[Any, Any]] | None = None
        for steps in _likely_steps(settings, channels):
            if _computed(steps, torch.from_numpy(ramp), torch.empty_like(table)).equal(table):
                self._steps = steps

    def apply(self, planes: torch.Tensor, out: torch.Tensor) -> torch.Tensor:
        """Arithmetic is quicker than a table, and is used where it gave the whole table."""
        if self._steps is not None:
            return _computed(self._steps, planes, out)
        for table, plane, target in zip(self._table, planes.numpy(), out.numpy(), strict=True):
            table.take(plane, out=target, mode="clip")
        return out


def _likely_steps(settings: Any, channels: int) -> list[list[tuple[Any, Any]]]:
    factor = settings("rescale_factor") if settings("do_rescale") else 1.0
    scalings = [(torch.Tensor.mul_, factor)], [(torch.Tensor.div_, 1 / factor)]
    if not settings("do_normalize"):
        return list(scalings)
    mean, std = (
        torch.tensor(settings(name), dtype=torch.float32).reshape(-1, 1, 1)
        for name in ("image_mean", "image_std")
    )
    if {len(mean), len(std)} - {1, channels}:
        return []
    plain = [(torch.Tensor.sub_, mean), (torch.Tensor.div_, std)]
    fused = [(step, value * (1.0 / factor)) for step, value in plain]
    return [*(scaling + plain for scaling in scalings), fused]


def _computed(
    steps: list[tuple[Any, Any]], planes: torch.Tensor, out: torch.Tensor
) -> torch.Tensor:
    out.copy_(planes)
    for step, value in steps:
        step(out, value)
    return out
