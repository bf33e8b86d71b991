"""Pillow, as the profiler sees it."""

from stoker.adapters.base import Adapter
from stoker.adapters.base.profiling import Saving


class Profiling(Adapter):
    roles = {"decode": r"(ImageFile|\w+ImagePlugin)\.py"}
    openers = ("open",)
    converters = ("Image.convert",)
    pixel_loaders = ("ImageFile.load",)
    savings = (
        Saving(r"^PIL/Image\.py:Image\.(resize|rotate|transform)$", "fuses", 0.25),
        Saving(r"^PIL/(ImageFilter\.py:GaussianBlur|ImageEnhance\.py)", "fuses", 0.25),
    )
