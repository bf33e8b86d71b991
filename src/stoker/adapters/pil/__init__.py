"""Pillow."""

from stoker.adapters.base import Adapter


class Pillow(Adapter):
    roles = {"decode": r"(ImageFile|\w+ImagePlugin)\.py"}
    openers = ("open",)
    converters = ("Image.convert",)
    pixel_loaders = ("ImageFile.load",)


ADAPTER = Pillow
