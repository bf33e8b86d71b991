"""albumentations, as the profiler sees it."""

from stoker.adapters.base import Adapter
from stoker.adapters.base.profiling import Saving


class Profiling(Adapter):
    roles = {"transform": ""}
    reseeding = "{}.set_random_seed(seed)"
    savings = (
        Saving(r"^albumentations/.*:Normalize\.", "fuses", 0.1),
        Saving(r"^albumentations/.*:(warp_affine|is_identity_matrix)", "fuses", 0.4),
        Saving(r"^albumentations/.*:(Resize|RandomResizedCrop|\w+MaxSize)\.", "fuses", 0.5),
        Saving(r"^albumentations/.*:(RGBShift|HueSaturationValue)\.", "fuses", 0.5),
    )
