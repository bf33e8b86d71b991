"""Zarr."""

from stoker.adapters.base import Adapter


class Zarr(Adapter):
    roles = {"read": ""}


ADAPTER = Zarr
