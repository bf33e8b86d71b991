"""tifffile."""

from stoker.adapters.base import Adapter


class Tifffile(Adapter):
    roles = {"decode": ""}


ADAPTER = Tifffile
