"""torchcodec."""

from stoker.adapters.base import Adapter


class Torchcodec(Adapter):
    roles = {"decode": ""}


ADAPTER = Torchcodec
