"""timm. Its crops and augmentations draw as written, and are rendered through Pillow's adapter."""

from functools import partial
from typing import TYPE_CHECKING, Any

from stoker.adapters.timm.profiling import Profiling
from stoker.inspection.code import package_of

if TYPE_CHECKING:
    from stoker.transforms.builder import Translator
    from stoker.transforms.form import Form
    from stoker.transforms.operations import Operation


class Timm(Profiling):
    lazy_transforms = frozenset(
        {
            *("RandomResizedCropAndInterpolation", "ResizeKeepRatio", "CenterCropOrPad"),
            *("RandomCropOrPad", "RandomPad", "TrimBorder"),
            *("RandAugment", "AutoAugment", "AugmentOp"),
        }
    )

    def translator(self, transform: Any) -> "Translator | None":
        kind = type(transform)
        is_own = package_of(kind.__call__) == "timm" and kind.__module__ == "timm.data.transforms"
        if is_own and kind.__name__ in ("MaybeToTensor", "MaybePILToTensor"):
            return partial(_to_tensor, kind.__name__ == "MaybeToTensor")
        return None


def _to_tensor(scales: bool, form: "Form") -> "list[Operation]":
    from stoker.fallback import need
    from stoker.transforms.operations import ToContainer, ToFloat

    if form.container in ("tensor", "image"):
        return []
    need(scales or form.container == "pil", "its input is not a Pillow image")
    return [ToContainer("tensor"), ToFloat(divisor=255)] if scales else [ToContainer("tensor")]


ADAPTER = Timm
