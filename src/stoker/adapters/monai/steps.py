"""Which of MONAI's transforms are known to be deterministic, and what their results depend on."""

import enum
import os
from collections.abc import Iterator, Sequence
from typing import Any

import monai
from monai.data import ImageReader
from monai.transforms import Compose, RandomizableTrait
from monai.transforms.utils import is_positive

from stoker.inspection.code import module_of
from stoker.patching.pure_calls import state_of

#: None of these draws, writes, prints or keeps a result.
_TRANSFORMS = """
    Activations AddCoordinateChannels AdjustContrast Affine AffineGrid ApplyPending AsChannelLast
    AsDiscrete BorderPad BoundingRect CastToType CenterScaleCrop CenterSpatialCrop ClassesToIndices
    ClipIntensityPercentiles ComputeHoVerMaps ConcatItems ConvertToMultiChannelBasedOnBratsClasses
    CopyItems CropForeground DeleteItems DistanceTransformEDT DivisiblePad EnsureChannelFirst
    EnsureType FgBgToIndices FillHoles Flip FromMetaTensor GaussianSharpen GaussianSmooth
    HistogramNormalize Identity KeepLargestConnectedComponent LabelFilter LabelToContour LabelToMask
    LoadImage MapLabelValue MaskIntensity MedianSmooth NormalizeIntensity Orientation Pad
    RemoveRepeatedChannel RemoveSmallObjects RepeatChannel Resample ResampleToMatch Resize
    ResizeWithPadOrCrop Rotate Rotate90 ScaleIntensity ScaleIntensityFixedMean ScaleIntensityRange
    ScaleIntensityRangePercentiles SelectItems ShiftIntensity SignalFillEmpty Spacing SpatialCrop
    SpatialPad SpatialResample SqueezeDim StdShiftIntensity ThresholdIntensity ToMetaTensor ToNumpy
    ToTensor Transpose Zoom
"""
_READERS = (
    "ITKReader NibabelReader NrrdReader NumpyReader NvImgCodecPydicomReader PILReader PydicomReader"
)


def _classes(names: str, home: Any = monai.transforms) -> frozenset[type]:
    """Each with its dictionary form, as far as this release of MONAI has them."""
    found = (getattr(home, name + form, None) for name in names.split() for form in ("", "d"))
    return frozenset(filter(None, found))


KNOWN = _classes(_TRANSFORMS) | _classes(_READERS, monai.data) | {Compose}
#: These make a view or one copy, which is no more work than a hit.
TRIVIAL = _classes(
    "AsChannelLast CastToType DeleteItems EnsureChannelFirst EnsureType Identity SelectItems "
    "SqueezeDim ToNumpy ToTensor Transpose"
)
#: What a reader last read, the generator that Compose seeds others from, and a thread's flag.
NOT_SETTINGS = ("filenames", "has_series", "R", "_tracing")
_NUMBERS_AND_TEXT = frozenset({type(None), bool, int, float, str})


def members_of(step: Any) -> list[Any] | None:
    """The step, and the transforms and readers in it. None unless all are known."""
    found: list[Any] = []
    return found if type(step) in KNOWN and _is_known(step, found) else None


def _is_known(value: Any, found: list[Any]) -> bool:
    kind = type(value)
    if kind in KNOWN:
        found.append(value)
        own = vars(value)
        if own.get("log_stats", False) is not False or own.get("to_gpu") or _leaves_cpu(own):
            return False
        if type(own.get("kwargs")) is dict and own["kwargs"].get("mmap_mode"):
            return False  # Only the part that is cropped would be read, and an entry takes it all.
        value = own.values()
    elif kind is dict:
        value = value.values()
    elif kind is not tuple and kind is not list:
        is_monais = isinstance(value, ImageReader) or module_of(kind).startswith("monai.")
        is_code = callable(value) or is_monais
        return not is_code or value is is_positive or _is_constant(value)
    return all(_is_known(each, found) for each in value if type(each) not in _NUMBERS_AND_TEXT)


def _is_constant(value: Any) -> bool:
    """A mode or a dtype."""
    is_dtype = isinstance(value, type) and value.__module__ in ("numpy", "builtins")
    return is_dtype or isinstance(value, enum.Enum)


def _leaves_cpu(attributes: dict[str, Any]) -> bool:
    return str(attributes.get("device")) not in ("None", "cpu")


def flattened(step: Any) -> Iterator[Any]:
    if type(step) is Compose:
        for each in step.transforms:
            yield from flattened(each)
    else:
        yield step


def is_random(step: Any) -> bool:
    return any(isinstance(each, RandomizableTrait) for each in flattened(step))


def has_costly_start(transforms: Sequence[Any]) -> bool:
    """Whether any step before the first random one may be worth a look-up."""
    for step in transforms:
        if (kind := type(step)) not in TRIVIAL:
            return kind is Compose or not isinstance(step, RandomizableTrait)
    return False


def settings_of(value: Any) -> Any:
    """For `fingerprint`."""
    return state_of(value, NOT_SETTINGS) if type(value) in KNOWN else NotImplemented


def global_settings() -> Any:
    flags = monai.data.get_track_meta(), monai.config.USE_COMPILED, monai.config.USE_META_DICT
    return flags, os.environ.get("MONAI_TRACE_TRANSFORM")
