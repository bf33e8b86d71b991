"""Operations that pick augmentations from a table. Each has Pillow's bytes."""

from dataclasses import dataclass
from enum import IntEnum

from stoker.transforms.operations.base import Operation
from stoker.transforms.operations.warps import Warp


class Augmentation(IntEnum):
    """What a row of a table does with its magnitude."""

    # The factor of these four is 1 plus the magnitude.
    BRIGHTNESS = 0
    CONTRAST = 1
    SATURATION = 2
    SHARPNESS = 3
    #: The magnitude is a number of bits.
    POSTERIZE = 4
    #: The magnitude is a level.
    SOLARIZE = 5
    AUTOCONTRAST = 6
    EQUALIZE = 7
    # The magnitude of a shear is the tangent of its angle. The top left corner stays in place.
    SHEAR_X = 8
    SHEAR_Y = 9
    # The magnitude of a translation is cut to whole pixels.
    TRANSLATE_X = 10
    TRANSLATE_Y = 11
    ROTATE = 12
    INVERT = 13
    IDENTITY = 14


@dataclass(frozen=True)
class PolicyRow:
    augmentation: Augmentation
    #: One for each of the table's bins, or none.
    magnitudes: tuple[float, ...] = ()
    #: Whether a draw decides the magnitude's sign.
    signed: bool = False


@dataclass(frozen=True)
class PolicyTable:
    rows: tuple[PolicyRow, ...]
    bins: int
    warp: Warp
    #: If given, the magnitudes of translations run evenly from 0 to this share of the side.
    max_translation: float | None = None
    #: Whether a magnitude is negated if `torch.randint(2) == 1`, not if `torch.rand(1) <= 0.5`.
    integer_signs: bool = False


@dataclass(frozen=True)
class RandAugment(Operation):
    """`count` times, draws a row, a bin and a sign. TrivialAugment is one row at a random bin."""

    table: PolicyTable
    count: int = 1
    #: If given, no bin is drawn.
    bin: int | None = None


@dataclass(frozen=True)
class PolicyStep:
    """A row of the table, applied if `torch.rand(1) <= p`."""

    row: int
    p: float
    bin: int = 0


@dataclass(frozen=True)
class AutoAugment(Operation):
    """Draws a policy, and then for each of its two steps whether to apply it, and its sign."""

    table: PolicyTable
    policies: tuple[tuple[PolicyStep, PolicyStep], ...]
    #: Whether it draws both chances and then both signs, used or not. A sign of 0 negates.
    draws_ahead: bool = False
