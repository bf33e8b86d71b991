"""Rotations and affine warps, with the bytes of Pillow's `Image.transform`."""

from dataclasses import dataclass
from enum import IntEnum

from stoker.transforms.operations.base import Colour, Operation, Range
from stoker.transforms.operations.geometry import Filter


class AffineFormula(IntEnum):
    """The order of the arithmetic that gives an affine matrix. Its last bit can decide a pixel."""

    #: Shears multiply before they divide. The centre is added to the offset last.
    EXPANDED = 0
    #: Shears divide first. The offset is subtracted from the centre, term by term.
    FACTORED = 1


@dataclass(frozen=True)
class Warp:
    """How a warp computes its pixels. The image keeps its size."""

    #: Any but Lanczos.
    filter: Filter = Filter.NEAREST
    fill: Colour = (0, 0, 0)
    formula: AffineFormula = AffineFormula.EXPANDED


@dataclass(frozen=True)
class RandomRotation(Operation):
    """Draws an angle, and rotates anticlockwise as `Image.rotate` does."""

    degrees: Range
    #: x and y. None is the middle of the image.
    centre: tuple[float, float] | None = None
    warp: Warp = Warp()


@dataclass(frozen=True)
class RandomAffine(Operation):
    """Draws each of these that is given, in their order."""

    degrees: Range
    #: The largest shifts, as shares of the width and the height. Shifts are rounded to pixels.
    translate: tuple[float, float] | None = None
    scale: Range | None = None
    shear_x: Range | None = None
    shear_y: Range | None = None
    #: x and y. None is the middle of the image.
    centre: tuple[float, float] | None = None
    warp: Warp = Warp()
