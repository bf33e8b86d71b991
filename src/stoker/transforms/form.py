"""What a pipeline holds between two of its steps."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import torch

from stoker.transforms.operations.output import Container


@dataclass(frozen=True)
class Scaling:
    """Turns bytes into float32: `(byte / divisor * factor - mean) / deviation`."""

    divisor: float = 1.0
    factor: float = 1.0
    mean: tuple[float, ...] | None = None
    deviation: tuple[float, ...] | None = None

    def __call__(self, pixels: torch.Tensor) -> torch.Tensor:
        """Scale a batch of bytes, on any device."""
        images = pixels * self.factor if self.factor != 1 else pixels / self.divisor
        if self.mean is None or self.deviation is None:
            return images
        mean, deviation = _constants(self.mean, self.deviation, images.device)
        return images.sub_(mean).div_(deviation)


@lru_cache(maxsize=64)
def _constants(mean: Any, deviation: Any, device: torch.device) -> torch.Tensor:
    """Cached, because a copy from pageable memory would wait for the device."""
    return torch.tensor([mean, deviation], dtype=torch.float32, device=device).view(2, -1, 1, 1)


@dataclass(frozen=True)
class Form:
    """The type of the image that a library would hold at some point in its pipeline."""

    container: Container
    channels: int
    #: None while the values are bytes. Kernels stay with bytes, and scale last.
    scaling: Scaling | None = None
