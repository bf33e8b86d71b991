"""Operations that change colours and leave each pixel in its place."""

from dataclasses import dataclass
from enum import IntEnum

from stoker.transforms.operations.base import Operation, Range


class Arithmetic(IntEnum):
    """How a colour operation rounds. With FMA, `a * b + c` is rounded once."""

    #: In float32, cut to bytes. It divides by constants.
    FLOAT = 0
    #: The same, but it multiplies by their reciprocals.
    FLOAT_RECIPROCAL = 1
    FLOAT_RECIPROCAL_FMA = 2
    #: That of the installed Pillow. Lowering replaces it with the next where Pillow uses FMA.
    PILLOW = 3
    PILLOW_FMA = 4


@dataclass(frozen=True)
class ColorJitter(Operation):
    """Draws an order with `torch.randperm(4)`, then a factor from each range that is given."""

    brightness: Range | None = None
    contrast: Range | None = None
    saturation: Range | None = None
    #: In turns, from -0.5 to 0.5.
    hue: Range | None = None
    arithmetic: Arithmetic = Arithmetic.PILLOW


@dataclass(frozen=True)
class PhotometricDistort(Operation):
    """SSD's distortion: each change of `jitter`, and a shuffle of channels, with probability `p`.

    It draws whether to make each change and its factor, whether contrast comes before saturation
    or last, and then the shuffle.
    """

    jitter: ColorJitter
    p: float


@dataclass(frozen=True)
class Grayscale(Operation):
    """The luma, in 1 or 3 channels."""

    channels: int = 1
    arithmetic: Arithmetic = Arithmetic.PILLOW


@dataclass(frozen=True)
class SetChannels(Operation):
    """Pillow's conversion from "RGB" to "L" (1), or from "L" to "RGB" (3)."""

    channels: int


@dataclass(frozen=True)
class GaussianBlur(Operation):
    """Draws sigma. Edges are reflected. The result may differ from a library's by one level."""

    kernel_width: int
    kernel_height: int
    sigma: Range


@dataclass(frozen=True)
class Solarize(Operation):
    """Inverts the levels from `threshold` up."""

    threshold: float


@dataclass(frozen=True)
class Posterize(Operation):
    """Keeps the highest bits of each level."""

    bits: int


@dataclass(frozen=True)
class Invert(Operation):
    """Each level becomes 255 minus itself."""


@dataclass(frozen=True)
class AutoContrast(Operation):
    """As `PIL.ImageOps.autocontrast`."""


@dataclass(frozen=True)
class Equalize(Operation):
    """As `PIL.ImageOps.equalize`."""


@dataclass(frozen=True)
class AdjustSharpness(Operation):
    """As `PIL.ImageEnhance.Sharpness`."""

    factor: float
