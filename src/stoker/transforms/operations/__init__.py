"""The operations that an adapter translates its library's transforms into.

Each is frozen, hashable data, and importing them loads neither Numba nor torch. The `steps` package
lowers them to steps of a program. A random operation draws from torch's generator, in the order
that its docstring gives. Sizes are in pixels, and angles in degrees.
"""

from stoker.transforms.operations.base import Maybe, Nested, Operation, Range
from stoker.transforms.operations.colour import (
    AdjustSharpness,
    Arithmetic,
    AutoContrast,
    ColorJitter,
    Equalize,
    GaussianBlur,
    Grayscale,
    Invert,
    PhotometricDistort,
    Posterize,
    SetChannels,
    Solarize,
)
from stoker.transforms.operations.edits import Affine, BoxBlur, Drawn, Enhance, LookUp, Transpose
from stoker.transforms.operations.geometry import (
    PILLOW_FILTERS,
    Border,
    CenterCrop,
    Crop,
    Filter,
    Flip,
    Pad,
    PaddingMode,
    RandomCrop,
    RandomResizedCrop,
    Resampler,
    Resize,
    ResizeShortSide,
)
from stoker.transforms.operations.output import Erase, Normalize, ToContainer, ToFloat
from stoker.transforms.operations.policies import (
    Augmentation,
    AutoAugment,
    PolicyRow,
    PolicyStep,
    PolicyTable,
    RandAugment,
)
from stoker.transforms.operations.warps import AffineFormula, RandomAffine, RandomRotation, Warp

#: The operations that a lazy image can have pending.
Edit = (
    Resize
    | Crop
    | Flip
    | Transpose
    | Pad
    | Affine
    | SetChannels
    | Enhance
    | LookUp
    | AutoContrast
    | Equalize
    | BoxBlur
    | Drawn
)

__all__ = [
    "PILLOW_FILTERS",
    "AdjustSharpness",
    "Affine",
    "AffineFormula",
    "Arithmetic",
    "Augmentation",
    "AutoAugment",
    "AutoContrast",
    "Border",
    "BoxBlur",
    "CenterCrop",
    "ColorJitter",
    "Crop",
    "Drawn",
    "Edit",
    "Enhance",
    "Equalize",
    "Erase",
    "Filter",
    "Flip",
    "GaussianBlur",
    "Grayscale",
    "Invert",
    "LookUp",
    "Maybe",
    "Nested",
    "Normalize",
    "Operation",
    "Pad",
    "PaddingMode",
    "PhotometricDistort",
    "PolicyRow",
    "PolicyStep",
    "PolicyTable",
    "Posterize",
    "RandAugment",
    "RandomAffine",
    "RandomCrop",
    "RandomResizedCrop",
    "RandomRotation",
    "Range",
    "Resampler",
    "Resize",
    "ResizeShortSide",
    "SetChannels",
    "Solarize",
    "ToContainer",
    "ToFloat",
    "Transpose",
    "Warp",
]
