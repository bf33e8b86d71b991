"""Pillow."""

from stoker.adapters.base import Adapter


class Pillow(Adapter):
    roles = {"decode": r"(ImageFile|\w+ImagePlugin)\.py"}


ADAPTER = Pillow
