"""Operations whose parameters a library has drawn already. Each has Pillow's bytes."""

from dataclasses import dataclass
from typing import Any

from stoker.transforms.operations.base import Operation
from stoker.transforms.operations.policies import Augmentation
from stoker.transforms.operations.warps import Warp


@dataclass(frozen=True)
class Transpose(Operation):
    """Rows become columns."""


@dataclass(frozen=True)
class Affine(Operation):
    """As `Image.transform`, to the same size. The matrix leads from the output to the input."""

    matrix: tuple[float, ...]
    warp: Warp


@dataclass(frozen=True)
class Enhance(Operation):
    """As `PIL.ImageEnhance`: brightness, contrast, saturation or sharpness."""

    kind: Augmentation
    factor: float


@dataclass(frozen=True)
class LookUp(Operation):
    #: 256 levels for each channel.
    table: bytes


@dataclass(frozen=True)
class BoxBlur(Operation):
    """As `PIL.ImageFilter.GaussianBlur`, which is three box blurs along each axis."""

    sigma: float


@dataclass(frozen=True, eq=False)
class Drawn(Operation):
    """The kernel calls that a program drew for one image, and the shape that they leave it at."""

    calls: Any
    height: int
    width: int
    channels: int

    __eq__, __hash__ = object.__eq__, object.__hash__
