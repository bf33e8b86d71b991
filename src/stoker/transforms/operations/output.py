"""Operations on the output: its container, its conversion to floats, and erasing."""

from dataclasses import dataclass
from typing import Literal

from stoker.transforms.operations.base import Operation, Range

#: A Pillow image, a NumPy array of height by width by channels, a tensor with its channels first,
#: or such a tensor as a `tv_tensors.Image`.
Container = Literal["pil", "array", "tensor", "image"]


@dataclass(frozen=True)
class ToContainer(Operation):
    """The same values in another container."""

    container: Container


@dataclass(frozen=True)
class ToFloat(Operation):
    """A tensor of bytes to float32: `byte / divisor * factor`. The two can round differently."""

    divisor: float = 1.0
    factor: float = 1.0


@dataclass(frozen=True)
class Normalize(Operation):
    """`(value - mean) / std` after `ToFloat`. Each has one number, or one for each channel."""

    mean: tuple[float, ...]
    std: tuple[float, ...]


@dataclass(frozen=True)
class Erase(Operation):
    """Draws an area and an aspect ratio until the box fits, then its top and left, and fills it.

    After ten tries it leaves the image as it is. It works on floats, and only another `Erase` or a
    change of container can follow it.
    """

    #: The box's share of the image's area.
    scale: Range
    #: The logarithm of its height over its width.
    log_ratio: Range
    #: One number, or one for each channel.
    value: tuple[float, ...] = (0.0,)
