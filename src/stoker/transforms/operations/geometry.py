"""Crops, padding, flips and resizes."""

from dataclasses import dataclass
from enum import Enum, IntEnum

from stoker.transforms.operations.base import Colour, Operation, Range


class Filter(IntEnum):
    """A resampling filter. Its value is its radius in pixels."""

    NEAREST = 0
    BILINEAR = 1
    BICUBIC = 2
    LANCZOS = 3


#: By the values of `PIL.Image.Resampling`.
PILLOW_FILTERS = {0: Filter.NEAREST, 1: Filter.LANCZOS, 2: Filter.BILINEAR, 3: Filter.BICUBIC}


class Resampler(Enum):
    """The antialiased resize whose bytes are reproduced."""

    PILLOW = "Image.resize"
    TORCH_BYTES = "interpolate on uint8"
    #: Reproduced to within one level, and for the bilinear filter only.
    TORCH_FLOATS = "interpolate on float32, rounded to uint8"


class PaddingMode(IntEnum):
    """As in `numpy.pad`."""

    CONSTANT = 0
    EDGE = 1
    REFLECT = 2
    SYMMETRIC = 3


@dataclass(frozen=True)
class Border:
    """What padding is filled with."""

    mode: PaddingMode = PaddingMode.CONSTANT
    fill: Colour = (0, 0, 0)


@dataclass(frozen=True)
class Flip(Operation):
    horizontal: bool = False
    vertical: bool = False
    #: False if the user's code may have drawn it, so that its result isn't worth caching.
    repeats: bool = True


@dataclass(frozen=True)
class Pad(Operation):
    left: int
    top: int
    right: int
    bottom: int
    border: Border = Border()
    #: As for `Flip`.
    repeats: bool = True


@dataclass(frozen=True)
class Crop(Operation):
    """An image that doesn't contain the box is not fused."""

    top: int
    left: int
    height: int
    width: int
    #: As for `Flip`.
    repeats: bool = True


@dataclass(frozen=True)
class CenterCrop(Operation):
    """A smaller image is first padded with zeros. The offsets are rounded half to even."""

    height: int
    width: int


@dataclass(frozen=True)
class RandomCrop(Operation):
    """Draws the top, then the left, with `torch.randint`. An offset with one value is not drawn."""

    height: int
    width: int
    #: Pads a smaller image, on both sides by all that is missing. Without it, that is not fused.
    pad_if_needed: Border | None = None
    #: Whether both offsets are drawn if either is.
    draws_both: bool = False


@dataclass(frozen=True)
class Resize(Operation):
    height: int
    width: int
    filter: Filter = Filter.BILINEAR
    resampler: Resampler = Resampler.PILLOW
    #: False if an image may get another size in the next epoch, so the result isn't worth caching.
    repeats: bool = True


@dataclass(frozen=True)
class ResizeShortSide(Operation):
    """Keeps the aspect ratio. The long side is rounded down, and is at most `max_size`."""

    size: int
    max_size: int | None = None
    filter: Filter = Filter.BILINEAR
    resampler: Resampler = Resampler.PILLOW


@dataclass(frozen=True)
class RandomResizedCrop(Operation):
    """Draws an area and an aspect ratio until the box fits, then its top and left, and resizes it.

    After ten tries it takes the largest central box whose ratio is in range.
    """

    height: int
    width: int
    #: The box's share of the image's area.
    scale: Range
    #: Its width over its height.
    ratio: Range
    #: The logarithms of `ratio`, rounded as the library rounds them. The draw is made from these.
    log_ratio: Range
    filter: Filter = Filter.BILINEAR
    resampler: Resampler = Resampler.PILLOW
