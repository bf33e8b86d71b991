"""pydicom."""

from stoker.adapters.base import Adapter


class Pydicom(Adapter):
    roles = {"decode": "pixel"}


ADAPTER = Pydicom
