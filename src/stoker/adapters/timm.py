"""timm."""

from stoker.adapters.base import Adapter


class Timm(Adapter):
    roles = {"transform": "data/"}


ADAPTER = Timm
