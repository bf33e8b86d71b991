"""albumentations. Its own code makes every draw, and moves the boxes and the keypoints."""

from typing import TYPE_CHECKING

from stoker.adapters.albumentations.profiling import Profiling
from stoker.adapters.base import Fusing

if TYPE_CHECKING:
    from stoker.inspection.survey import Survey

_OWN = "stoker.adapters.albumentations.functions"


class Albumentations(Profiling):
    holds_generators = True

    def fusing(self, survey: "Survey") -> Fusing:
        from stoker.adapters.cv2.choosing import CONVERT, MEDIAN, RESIZE, WARP, replacing

        is_built_in_place = "Compose" in survey.names and self.library in survey.packages
        if not (is_built_in_place or survey.callables_of(self.library)):
            return Fusing()
        # By the functions that a transform's methods name, or by the transform's own name.
        signs = {
            RESIZE: {"resize", "Resize", "RandomResizedCrop", "LongestMaxSize", "SmallestMaxSize"},
            WARP: {"warp_affine", "Affine", "ShiftScaleRotate", "Rotate"},
            MEDIAN: {"median_blur", "MedianBlur"},
            CONVERT: {"shift_hsv", "COLOR_RGB2HSV", "HueSaturationValue", "ColorJitter"},
            f"{_OWN}:NORMALIZE": {"normalize_per_image", "Normalize"},
            f"{_OWN}:APPLY_TABLES": {"add_noise", "RGBShift"},
            f"{_OWN}:IS_IDENTITY": {"warp_affine", "Affine", "ShiftScaleRotate"},
            f"{_OWN}:CONTIGUOUS": {"rot90", "d4", "bboxes_transpose", "RandomRotate90"},
        }
        return replacing(survey, signs)


ADAPTER = Albumentations
