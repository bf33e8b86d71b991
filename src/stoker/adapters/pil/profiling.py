"""Pillow, as the profiler sees it."""

from stoker.adapters.base import Adapter


class Profiling(Adapter):
    roles = {"decode": r"(ImageFile|\w+ImagePlugin)\.py"}
    openers = ("open",)
    converters = ("Image.convert",)
    pixel_loaders = ("ImageFile.load",)
